// A call on the CPU: finds its layout, and runs its kernel or else the interpreter.
#include <algorithm>
#include <new>

#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/call/interpret.hpp"
#include "runtime/call/keyed_shapes.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/call/workspace.hpp"
#include "runtime/cpu/backend.hpp"
#include "runtime/cpu/keys/launch.hpp"
#include "runtime/cpu/order/launch.hpp"
#include "runtime/cpu/ranks/launch.hpp"
#include "runtime/cpu/sweeps/launch.hpp"
#include "runtime/kernels/verify.hpp"

namespace rowjit::runtime {
namespace {

using jit::Layout;

/// What the kinds of call below share. Each of them also answers these:
///
///   is_empty  whether the interpreter runs it at no cost, and so under any settings
///   launches  whether a kernel runs
///   may_take  whether it could have a layout with fewer rows or, if `prepared`, with other strides
struct CpuCall : CheckedCall {
  const KernelSet& kernels;
  bool has_kernels = dispatcher.isa() != Isa::portable && checked.cols > 0;

  [[nodiscard]] KernelQuery query(Layout layout) const {
    return {call, checked, kernels, {dispatcher.isa()}, layout};
  }
};

/// How messages describe a call without keys.
struct CallOnRows : CpuCall {
  [[nodiscard]] std::string size() const {
    return formatted("{} x {}", checked.rows, checked.cols);
  }
  [[nodiscard]] std::string interpreter_state() const {
    return formatted("the statistics of {} rows", checked.rows);
  }
};

struct SweepingCall : CallOnRows {
  SweepingCall(const CheckedCall& base, const KernelSet& set) : CallOnRows{{base, set}} {
    geometry.layout = Layout::contiguous;
    geometry.cols = checked.cols;
    if (launches()) find_geometry(call, checked, geometry);
  }

  [[nodiscard]] bool is_empty() const { return checked.rows == 0 || checked.cols == 0; }
  /// Without rows, there are only sums of nothing to write.
  [[nodiscard]] bool launches() const { return has_kernels && !is_empty(); }
  [[nodiscard]] Layout layout() const {
    return choose_layout(call, checked, geometry, dispatcher.threads().count());
  }
  [[nodiscard]] bool may_take(Layout other, bool /*prepared*/) const {
    if (other == Layout::split) return may_split(geometry, dispatcher.threads().count());
    return other == Layout::contiguous || other == choose_layout(call, checked, geometry, 1);
  }
  [[nodiscard]] SweepLaunch launch(const Executable& executable) const {
    return {dispatcher, executable, call, checked, geometry};
  }

  Geometry geometry;  ///< Whole only if it launches.
};

/// One kernel takes it with any strides.
struct CallInOneLayout : CallOnRows {
  CallInOneLayout(const CheckedCall& base, const KernelSet& set) : CallOnRows{{base, set}} {}

  [[nodiscard]] bool is_empty() const { return !writes_anything(call, checked); }
  [[nodiscard]] bool launches() const { return has_kernels && !is_empty(); }
  static Layout layout() { return Layout::contiguous; }
  static bool may_take(Layout other, bool /*prepared*/) { return other == layout(); }
};

struct RankingCall : CallInOneLayout {
  using CallInOneLayout::CallInOneLayout;

  [[nodiscard]] ranking::Launch launch(const Executable& executable) const {
    return {dispatcher, executable, bind(call, checked)};
  }
};

struct OrderingCall : CallInOneLayout {
  using CallInOneLayout::CallInOneLayout;

  [[nodiscard]] ordering::Launch launch(const Executable& executable) const {
    return {dispatcher, executable, call, checked};
  }
};

struct GroupingCall : CpuCall {
  GroupingCall(const CheckedCall& base, const KernelSet& set)
      : CpuCall{base, set}, binding(keyed::bind(call, checked)) {}

  [[nodiscard]] bool is_empty() const { return checked.rows == 0 || checked.cols == 0; }
  [[nodiscard]] bool launches() const { return has_kernels; }
  [[nodiscard]] Layout layout() const {
    return binding.has_dense_columns() ? Layout::contiguous : Layout::general;
  }
  [[nodiscard]] bool may_take(Layout other, bool prepared) const {
    if (!prepared) return other == layout();
    return other == Layout::contiguous || (other == Layout::general && checked.cols > 1);
  }
  [[nodiscard]] std::string size() const { return formatted("{} keys", checked.rows); }
  [[nodiscard]] std::string interpreter_state() const { return "the groups of " + size(); }
  [[nodiscard]] keyed::Launch launch(const Executable& executable) const {
    return {dispatcher, executable, call, binding};
  }

  ir::KeyedBinding binding;
};

template <class Use>
[[gnu::always_inline]] inline auto with_kind(const CpuBackend& backend, const CheckedCall& call,
                                             Use use) {
  const ir::Op& op = *call.call.op;
  const KernelSet& kernels = backend.kernels_of(op);
  if (op.is_keyed()) return use(GroupingCall(call, kernels));
  if (op.ranks()) return use(RankingCall(call, kernels));
  if (op.orders()) return use(OrderingCall(call, kernels));
  return use(SweepingCall(call, kernels));
}

/// Without `program`, it builds one.
template <class Kind>
[[gnu::noinline]] void run_interpreter(const Kind& work, const ir::Program* program) {
  const Call& call = work.call;
  const FloatMode mode(false);
  if (!work.is_empty()) work.dispatcher.count_interpreted_call(*call.op);
  if (work.dispatcher.config().verbose >= 2) {
    const std::int64_t cols = work.checked.cols;
    log(formatted("call {}: {} on the interpreter", work.size(),
                  print({call.op, signature_of(call), Layout::contiguous, {cols, cols}})));
  }
  try {
    const auto interpret_as = [&](const ir::Program& formula) {
      if (!has_effect(call, work.checked)) return;
      if (const auto fault = interpret(formula, call, work.checked)) refuse_data(call, *fault);
    };
    program != nullptr ? interpret_as(*program) : interpret_as(program_of(call));
  } catch (const std::bad_alloc&) {
    refuse(*call.op, "interpreter", "could not allocate " + work.interpreter_state(),
           ErrorCode::out_of_memory);
  }
}

template <class Kind, class Launch>
[[gnu::cold, gnu::noinline]] void log_call(const Kind& work, const Executable& executable,
                                           const Launch& launch) {
  log(formatted("call {}: {} on {}, {}", work.size(), print(executable.descriptor),
                name_of(work.dispatcher.isa()), launch.describe()));
}

/// A launch takes 6 KB of stack. Inlined, it would take them twice while a kernel is verified.
template <class Kind>
[[gnu::noinline]] void launch_kernel(const Kind& work, const Executable& executable, bool logs) {
  const auto launch = work.launch(executable);
  const Workspace memory(*work.call.op, work.exec.workspace, launch.workspace_bytes());
  if (logs) log_call(work, executable, launch);
  launch.run(memory.start());
}

const Executable* as_executable(const SharedKernel& kernel) {
  return static_cast<const Executable*>(kernel.get());
}

/// On the interpreter, if there is no kernel that can run.
template <class Kind>
void run_kernel(const Kind& work, const Executable* executable, const ir::Program* program) {
  if (executable == nullptr || !executable->runnable()) return run_interpreter(work, program);
  detail::Dispatcher& dispatcher = work.dispatcher;
  if (needs_verifying(dispatcher, *executable)) {
    verify(dispatcher, *executable, work.call, work.checked,
           [&](const Call& copy, const Checked& of_copy) {
             const Exec exec;
             launch_kernel(Kind({dispatcher, copy, of_copy, exec}, work.kernels), *executable,
                           false);
           });
  }
  launch_kernel(work, *executable, dispatcher.config().verbose >= 2);
}

}  // namespace

void run_sweeps(const CheckedCall& call, const Executable& executable) {
  run_kernel(SweepingCall(call, kCpuSweepKernels), &executable, nullptr);
}

void CpuBackend::run(const CheckedCall& call, const Pinned* pinned) const {
  with_kind(*this, call, [&](const auto& work) {
    const ir::Program* const program = pinned != nullptr ? &pinned->program : nullptr;
    if (!work.launches()) return run_interpreter(work, program);
    // With packing, the contiguous kernel stands in for any other.
    if (pinned != nullptr)
      return run_kernel(work, as_executable(pinned->find(work.layout(), Layout::contiguous)),
                        program);
    run_kernel(work,
               from_cache<Executable>(call.dispatcher.choose(work.query(work.layout()))).get(),
               program);
  });
}

std::int64_t CpuBackend::workspace_bytes(const CheckedCall& call) const {
  return with_kind(*this, call, [&](const auto& work) {
    std::int64_t most = 0;
    for (const Layout layout : jit::kLayouts) {
      if (!work.launches() || !work.may_take(layout, false)) continue;
      // A class kernel needs at least as much as any exact kernel of its lengths.
      const auto kernel =
          from_cache<Executable>(call.dispatcher.find(work.query(layout), KernelChoice::kClass));
      most = std::max(most, work.launch(*kernel).workspace_bytes());
    }
    return most;
  });
}

Pinned CpuBackend::pin(const CheckedCall& call) const {
  Pinned pinned = {program_of(call.call)};
  with_kind(*this, call, [&](const auto& work) {
    for (const Layout layout : jit::kLayouts) {
      if (!work.has_kernels || !work.may_take(layout, true)) continue;
      pinned[layout] =
          from_cache(call.dispatcher.find(work.query(layout), call.dispatcher.prepared_choice()));
    }
    if (call.exec.workspace.empty() || !work.launches()) return;
    const Executable& executable = *as_executable(pinned.find(work.layout(), Layout::contiguous));
    const Workspace is_large_enough(*call.call.op, call.exec.workspace,
                                    work.launch(executable).workspace_bytes());
  });
  return pinned;
}

}  // namespace rowjit::runtime
