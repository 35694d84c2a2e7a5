#include "runtime/cuda/dispatch.hpp"

#include <optional>

#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/call/workspace.hpp"
#include "runtime/cuda/check.hpp"
#include "runtime/cuda/executable.hpp"
#include "runtime/cuda/faults.hpp"
#include "runtime/cuda/keyed_launch.hpp"
#include "runtime/cuda/launch.hpp"
#include "runtime/cuda/select_launch.hpp"
#include "runtime/cuda/workspace.hpp"
#include "runtime/kernels/store/kernels.hpp"
#include "runtime/kernels/verify.hpp"

namespace rowjit::runtime::cuda {

using SharedGpuExecutable = std::shared_ptr<const GpuExecutable>;

struct Pinned {
  SharedGpuExecutable as_prepared;
  SharedGpuExecutable for_any_strides;  ///< Null if only the store may give it, and did not.
};

namespace {

using jit::Layout;

/// A call, on the thread and in the CUDA context that it runs in.
class GpuCall {
 public:
  GpuCall(detail::Dispatcher& dispatcher, const Call& call, const Checked& checked,
          const Exec& exec, const Scope& scope)
      : dispatcher_(dispatcher),
        call_(call),
        checked_(checked),
        exec_(exec),
        scope_(scope),
        keyed_(call.op->is_keyed()),
        ranks_(call.op->ranks()),
        layout_(keyed_ || ranks_ ? Layout::contiguous : arrange(call, checked, geometry_)) {}

  void run(const Pinned* pinned) const {
    if (!scope_.capturing()) raise_earlier_fault(scope_, *call_.op);
    if (!keyed_ && !writes_anything(call_, checked_)) return;
    check_memory(scope_, call_, checked_, exec_.workspace);
    SharedGpuExecutable executable;
    if (pinned != nullptr) {
      const bool fits = pinned->as_prepared->descriptor.layout == layout_;
      executable = fits ? pinned->as_prepared : pinned->for_any_strides;
    }
    if (!executable)
      executable =
          from_cache<GpuExecutable>(dispatcher_.choose(call_, checked_, target(), layout_));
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
    for (const Layout layout : {layout_, for_any_strides()}) {
      with_launch(
          jit::cuda::compile(program, {target().arch, layout,
                                       class_of(*call_.op, target(), layout, checked_.cols)}),
          [&](const auto& launch) { most = std::max(most, launch.workspace_bytes()); });
    }
    return most;
  }

  [[nodiscard]] Pinned pin() const {
    check_workspace_memory(scope_, call_, exec_.workspace);
    const auto load = [&](Layout layout, Want want) {
      auto executable =
          from_cache<GpuExecutable>(dispatcher_.find(call_, checked_, target(), layout, want));
      if (executable) static_cast<void>(executable->module(scope_));
      return executable;
    };
    const SharedGpuExecutable own = load(layout_, dispatcher_.prepared_want());
    if (keyed_ || own->plan().expects) fault_record(scope_);
    with_launch(own->plan(),
                [&](const auto& launch) { static_cast<void>(given_workspace(launch)); });
    if (layout_ == for_any_strides()) return {own, own};
    return {own, load(for_any_strides(), dispatcher_.config().jit == Jit::cache_only
                                             ? Want::kClassIfStored
                                             : Want::kClass)};
  }

 private:
  [[nodiscard]] Layout for_any_strides() const {
    return keyed_ || ranks_ ? layout_ : Layout::general;
  }
  [[nodiscard]] Target target() const { return {.arch = scope_.properties().arch}; }

  void verify_here(const GpuExecutable& executable) const {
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
      const GpuCall trial(dispatcher_, copy, of_copy, exec, scope_);
      trial.with_launch(executable.plan(),
                        [&](const auto& launch) { trial.enqueue(executable, launch); });
    };
    verify(dispatcher_, executable, call_, checked_, run_kernel, &memory);
  }

  template <class Use>
  void with_launch(const jit::cuda::Plan& plan, Use use) const {
    if (keyed_) return use(KeyedLaunch(plan, call_, checked_, scope_));
    if (ranks_) return use(SelectLaunch(plan, bind(call_, checked_), scope_));
    use(Launch(plan, call_, checked_, geometry_, scope_));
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
    const SharedModule module = executable.module(scope_);
    std::optional<OwnWorkspace> own;
    if (workspace == 0 && launch.workspace_bytes() > 0) {
      workspace = own.emplace(scope_, launch.workspace_bytes()).start();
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
    if (own) own->give_back();
  }

  detail::Dispatcher& dispatcher_;
  const Call& call_;
  const Checked& checked_;
  const Exec& exec_;
  const Scope& scope_;
  bool keyed_, ranks_;
  Geometry geometry_;  // Unless it is one of those.
  Layout layout_;
};

/// Runs `work` in the call's Scope, and puts the op's name to what fails.
template <class Work>
void within_scope(detail::Dispatcher& dispatcher, const Call& call, const Checked& checked,
                  const Exec& exec, Work work) {
  check_for_gpu(dispatcher.config(), call, checked);
  const int index = call.data().device().index;
  try {
    Scope scope(index, exec.stream);
    const FloatMode mode(false);
    work(GpuCall(dispatcher, call, checked, exec, scope));
    scope.leave();
  } catch (const Failure& failure) {
    refuse(*call.op, formatted("cuda:{}", index), failure.what(), failure.code());
  }
}

}  // namespace

cache::Lru::Made make_kernel(const Descriptor& descriptor, int arch, std::string_view code) {
  const auto made = std::make_shared<const GpuExecutable>(descriptor, gpu_plan_of(descriptor, arch),
                                                          restore_binary(code));
  return {std::shared_ptr<const Compiled>(made), made->bytes()};
}

void run(detail::Dispatcher& dispatcher, const Call& call, const Checked& checked, const Exec& exec,
         const Pinned* pinned) {
  within_scope(dispatcher, call, checked, exec, [&](const GpuCall& gpu) { gpu.run(pinned); });
}

std::size_t workspace_bytes(detail::Dispatcher& dispatcher, const Call& call,
                            const Checked& checked, const Exec& exec) {
  std::int64_t bytes = 0;
  within_scope(dispatcher, call, checked, exec,
               [&](const GpuCall& gpu) { bytes = gpu.workspace_bytes(); });
  return Workspace::needed_for(bytes);
}

std::shared_ptr<const Pinned> pin(detail::Dispatcher& dispatcher, const Call& call,
                                  const Checked& checked, const Exec& exec) {
  const auto pinned = std::make_shared<Pinned>();
  within_scope(dispatcher, call, checked, exec, [&](const GpuCall& gpu) { *pinned = gpu.pin(); });
  return pinned;
}

}  // namespace rowjit::runtime::cuda
