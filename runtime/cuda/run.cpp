// A call on a GPU: finds its context and its kernel, and puts the launches on its stream.
#include <optional>

#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/call/interpret.hpp"
#include "runtime/call/workspace.hpp"
#include "runtime/cuda/backend.hpp"
#include "runtime/cuda/check.hpp"
#include "runtime/cuda/executable.hpp"
#include "runtime/cuda/faults.hpp"
#include "runtime/cuda/launch/keys.hpp"
#include "runtime/cuda/launch/order.hpp"
#include "runtime/cuda/launch/ranks.hpp"
#include "runtime/cuda/launch/sweeps.hpp"
#include "runtime/cuda/workspace.hpp"
#include "runtime/kernels/verify.hpp"

namespace rowjit::runtime::cuda {

namespace {

using jit::Layout;

/// A call, on the thread and in the CUDA context that it runs in.
class GpuCall {
 public:
  GpuCall(const CheckedCall& call, const KernelSet& kernels, const Scope& scope)
      : dispatcher_(call.dispatcher),
        call_(call.call),
        checked_(call.checked),
        exec_(call.exec),
        caller_(call.caller),
        kernels_(kernels),
        scope_(scope),
        layout_(kernels.layouts.has(Layout::general) ? arrange(call_, checked_, geometry_)
                                                     : Layout::contiguous) {}

  void run(const Pinned* pinned) const {
    if (!scope_.capturing() && !checked_.is_later_step) raise_earlier_fault(scope_, *call_.op);
    if (!has_effect(call_, checked_)) return;
    if (caller_.checks_addresses) check_memory(scope_, call_, checked_, exec_.workspace);
    SharedKernel kernel = pinned != nullptr ? pinned->find(layout_, kernels_.any_strides) : nullptr;
    if (!kernel) kernel = from_cache(dispatcher_.choose(query(layout_)));
    const auto* const executable = static_cast<const GpuExecutable*>(kernel.get());
    if (needs_verifying(dispatcher_, *executable) && !scope_.capturing()) verify_here(*executable);
    if (dispatcher_.config().verbose >= 2) {
      log(formatted("call {} x {}: {} on cuda:{}", checked_.rows, checked_.cols,
                    print(executable->descriptor), call_.data().device().index));
    }
    with_launch(executable->plan(), [&](const auto& launch) { enqueue(*executable, launch); });
  }

  // This takes Plans, but no NVRTC. A prepared call may fall back on the kernel for any strides.
  [[nodiscard]] std::int64_t workspace_bytes() const {
    const ir::Program program = program_of(call_);
    std::int64_t most = 0;
    for (const Layout layout : {layout_, kernels_.any_strides}) {
      with_launch(
          jit::cuda::compile(program, {target().arch, layout,
                                       kernels_.size_class(target(), layout, checked_.cols)}),
          [&](const auto& launch) {
            std::int64_t bytes = launch.workspace_bytes();
            if constexpr (requires { launch.bytes_for_fewer_rows(); })
              bytes += launch.bytes_for_fewer_rows();
            most = std::max(most, bytes);
          });
    }
    return most;
  }

  [[nodiscard]] Pinned pin() const {
    check_workspace_memory(scope_, call_, exec_.workspace);
    Pinned pinned;
    const auto load = [&](Layout layout, KernelChoice choice) {
      auto executable = from_cache<GpuExecutable>(dispatcher_.find(query(layout), choice));
      if (executable) static_cast<void>(executable->module(scope_));
      pinned[layout] = executable;
      return executable;
    };
    const auto prepared = load(layout_, dispatcher_.prepared_choice());
    const jit::cuda::Plan& plan = prepared->plan();
    if (plan.expects || plan.find<jit::GroupStage>() != nullptr) fault_record(scope_);
    with_launch(plan, [&](const auto& launch) { static_cast<void>(given_workspace(launch)); });
    if (layout_ != kernels_.any_strides) {
      load(kernels_.any_strides, dispatcher_.config().jit == Jit::cache_only
                                     ? KernelChoice::kClassIfStored
                                     : KernelChoice::kClass);
    }
    return pinned;
  }

  void lend(std::int64_t bytes, const Backend::Borrower& use) const {
    BorrowedMemory borrowed(scope_, caller_.framework, std::max<std::int64_t>(bytes, 1));
    use(reinterpret_cast<std::byte*>(borrowed.start()),
        {caller_.framework, caller_.checks_addresses, &scope_});
    borrowed.give_back();
  }

 private:
  [[nodiscard]] KernelQuery query(Layout layout) const {
    return {call_, checked_, kernels_, target(), layout};
  }
  [[nodiscard]] Target target() const { return {.arch = scope_.properties().arch}; }

  void verify_here(const GpuExecutable& executable) const {
    scope_.relax();
    const auto fetch = [&](void* host, const void* device, std::size_t bytes) {
      driver().cuStreamSynchronize(scope_.stream());
      driver().cuMemcpyDtoH(host, reinterpret_cast<CUdeviceptr>(device), bytes);
    };
    const auto place = [&](const void* host, std::size_t bytes) {
      CUdeviceptr start = 0;
      driver().cuMemAlloc(&start, bytes);
      std::shared_ptr<void> memory(reinterpret_cast<void*>(start),
                                   [start](void*) { driver().cuMemFree.or_warn(start); });
      driver().cuMemcpyHtoD(start, host, bytes);
      driver().cuStreamSynchronize(nullptr);
      return memory;
    };
    const DeviceMemory memory = {fetch, place};
    const auto run_kernel = [&](const Call& copy, const Checked& of_copy) {
      const Exec exec = {.stream = exec_.stream};
      const GpuCall trial({dispatcher_, copy, of_copy, exec}, kernels_, scope_);
      trial.with_launch(executable.plan(),
                        [&](const auto& launch) { trial.enqueue(executable, launch); });
    };
    verify(dispatcher_, executable, call_, checked_, run_kernel, &memory);
  }

  template <class Use>
  void with_launch(const jit::cuda::Plan& plan, Use use) const {
    if (plan.find<jit::GroupStage>() != nullptr)
      return use(KeyedLaunch(plan, call_, checked_, scope_));
    if (plan.find<jit::RankStage>() != nullptr)
      return use(RankLaunch(plan, bind(call_, checked_), scope_));
    if (const auto* const stage = plan.find<jit::OrderStage>())
      return use(OrderLaunch(*stage, call_, checked_, scope_));
    use(SweepLaunch(plan, call_, checked_, geometry_, scope_));
  }

  /// The start of the caller's, which must be large enough. 0 if there is none.
  template <class AnyLaunch>
  [[nodiscard]] CUdeviceptr given_workspace(const AnyLaunch& launch) const {
    if (exec_.workspace.empty()) return 0;
    return reinterpret_cast<CUdeviceptr>(
        Workspace(*call_.op, exec_.workspace, launch.workspace_bytes()).start());
  }

  template <class AnyLaunch>
  void enqueue(const GpuExecutable& executable, const AnyLaunch& launch) const {
    CUdeviceptr workspace = given_workspace(launch);
    if (!scope_.capturing()) fence_retired(scope_);
    const SharedModule module = executable.module(scope_);
    std::optional<BorrowedMemory> borrowed;
    if (workspace == 0 && launch.workspace_bytes() > 0) {
      workspace = borrowed.emplace(scope_, caller_.framework, launch.workspace_bytes()).start();
    }
    if (scope_.capturing()) lend_to_graph(module, scope_);
    std::exception_ptr failure;  // The stages before one that fails are in flight all the same.
    try {
      launch.run(*module, workspace);
    } catch (...) {
      failure = std::current_exception();
    }
    try {
      if (!scope_.capturing()) mark_launched(*module, scope_);
    } catch (...) {
      if (!failure) throw;
    }
    if (failure) std::rethrow_exception(failure);
    if (borrowed) borrowed->give_back();
  }

  detail::Dispatcher& dispatcher_;
  const Call& call_;
  const Checked& checked_;
  const Exec& exec_;
  GpuCaller caller_;
  const KernelSet& kernels_;
  const Scope& scope_;
  Geometry geometry_;  // Only for sweeps.
  Layout layout_;
};

/// Runs `work` in the call's Scope, and puts the op's name to what fails.
template <class Work>
void within_scope(const Backend& backend, const CheckedCall& checked_call, Work work) {
  const auto& [dispatcher, call, checked, exec, caller] = checked_call;
  check_for_gpu(dispatcher.config(), call, checked);
  const int index = call.data().device().index;
  try {
    std::optional<Scope> own;
    const Scope& scope = caller.scope != nullptr ? *caller.scope : own.emplace(index, exec.stream);
    const FloatMode mode(false);
    work(GpuCall(checked_call, backend.kernels_of(*call.op), scope));
    if (own) own->leave();
  } catch (const Failure& failure) {
    refuse(*call.op, formatted("cuda:{}", index), failure.what(), failure.code());
  }
}

}  // namespace

SharedKernel CudaBackend::restore(const Descriptor& descriptor, Target target,
                                  std::string_view code) const {
  return std::make_shared<const GpuExecutable>(descriptor, plan_of(descriptor, target),
                                               restore_binary(code));
}

std::int64_t CudaBackend::workspace_bytes(const CheckedCall& call) const {
  std::int64_t bytes = 0;
  within_scope(*this, call, [&](const GpuCall& gpu) { bytes = gpu.workspace_bytes(); });
  return bytes;
}

Pinned CudaBackend::pin(const CheckedCall& call) const {
  Pinned pinned;
  within_scope(*this, call, [&](const GpuCall& gpu) { pinned = gpu.pin(); });
  return pinned;
}

void CudaBackend::lend(const CheckedCall& call, std::int64_t bytes, const Borrower& use) const {
  within_scope(*this, call, [&](const GpuCall& gpu) { gpu.lend(bytes, use); });
}

void CudaBackend::run(const CheckedCall& call, const Pinned* pinned) const {
  within_scope(*this, call, [&](const GpuCall& gpu) { gpu.run(pinned); });
}

}  // namespace rowjit::runtime::cuda
