#include "runtime/kernels/run.hpp"

#include <algorithm>
#include <new>
#include <type_traits>

#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/call/workspace.hpp"
#include "runtime/cpu/direct_call.hpp"
#include "runtime/cpu/families.hpp"
#include "runtime/kernels/verify.hpp"

namespace rowjit::runtime {
namespace {

using jit::Layout;

constexpr std::array kLayouts = {Layout::contiguous, Layout::strided, Layout::split,
                                 Layout::general};

/// Without `program`, it builds one.
template <class Family>
[[gnu::noinline]] void run_interpreter(const Family& own, const ir::Program* program) {
  const Call& call = own.call;
  const FloatMode mode(false);
  if (!own.is_empty()) own.dispatcher.count_interpreted_call(*call.op);
  const bool is_f64 =
      !own.is_empty() && !own.has_kernels() && own.dispatcher.isa() != Isa::portable;
  if (own.dispatcher.config().verbose >= (is_f64 ? 1 : 2)) {
    const std::int64_t cols = own.checked.cols;
    log(formatted("call {}: {} on the interpreter{}", own.size(),
                  print({call.op, signature_of(call), Layout::contiguous, {cols, cols}}),
                  is_f64 ? ", as f64 has no kernels" : ""));
  }
  try {
    const auto fault =
        program != nullptr ? own.interpret(*program) : own.interpret(program_of(call));
    if (fault) refuse_data(call, *fault);
  } catch (const std::bad_alloc&) {
    refuse(*call.op, "interpreter", "could not allocate " + own.interpreter_state(),
           ErrorCode::out_of_memory);
  }
}

template <class Family, class AnyLaunch>
[[gnu::cold, gnu::noinline]] void log_call(const Family& own, const Executable& executable,
                                           const AnyLaunch& launch) {
  log(formatted("call {}: {} on {}, {}", own.size(), print(executable.descriptor),
                name_of(own.dispatcher.isa()), own.describe(launch)));
}

template <class Family>
void launch_kernel(const Family& own, const Executable& executable, std::span<std::byte> workspace,
                   bool logs) {
  const auto launch = own.launch(executable);
  const Workspace memory(*own.call.op, workspace, launch.workspace_bytes());
  if (logs) log_call(own, executable, launch);
  if constexpr (std::is_void_v<decltype(launch.run(nullptr))>) {
    launch.run(memory.start());
  } else if (const auto fault = launch.run(memory.start())) {
    refuse_data(own.call, *fault);
  }
}

/// On the interpreter, if there is no kernel that can run.
template <class Family>
void run_on_cpu(const Family& own, const Executable* executable, std::span<std::byte> workspace,
                const ir::Program* program = nullptr) {
  if (executable == nullptr || !executable->runnable()) return run_interpreter(own, program);
  detail::Dispatcher& dispatcher = own.dispatcher;
  if (needs_verifying(dispatcher, *executable)) {
    verify(dispatcher, *executable, own.call, own.checked,
           [&](const Call& copy, const Checked& of_copy) {
             launch_kernel(Family({dispatcher, copy, of_copy}), *executable, {}, false);
           });
  }
  launch_kernel(own, *executable, workspace, dispatcher.config().verbose >= 2);
}

/// `executable` is null unless it has been chosen already.
[[gnu::noinline]] void choose_and_run(const CpuCall& base, SharedExecutable executable,
                                      std::span<std::byte> workspace) {
  with_family(base, [&](const auto& own) {
    if (!executable && own.launches())
      executable = own.dispatcher.select(own.call, own.checked, own.layout());
    run_on_cpu(own, executable.get(), workspace);
  });
}

}  // namespace

void run(detail::Dispatcher& dispatcher, const Call& call, const Exec& exec) {
  const Checked checked = check(call);
  if (!exec.workspace.empty()) check_workspace(call, checked.spans, exec.workspace);
  if (call.on_gpu()) return cuda::run(dispatcher, call, checked, exec);
  SharedExecutable executable;
  if (is_small_and_dense(call, checked) && CallOnRows{{dispatcher, call, checked}}.has_kernels()) {
    executable = dispatcher.select(call, checked, Layout::contiguous);
    if (can_call_directly(dispatcher, *executable)) {
      const FloatMode mode(call.op->flush_subnormals);
      jit::Arguments arguments;
      fill_direct_arguments(*executable, call, checked, arguments);
      return call_directly(dispatcher, *executable, arguments, exec.workspace);
    }
  }
  choose_and_run({dispatcher, call, checked}, std::move(executable), exec.workspace);
}

std::size_t workspace_bytes(const Call& call, const Exec& exec) {
  detail::Dispatcher& dispatcher = *detail::ContextAccess::dispatcher(exec);
  const Checked checked = check(call);
  if (call.on_gpu()) return cuda::workspace_bytes(dispatcher, call, checked, exec);
  return with_family({dispatcher, call, checked}, [&](const auto& own) {
    std::int64_t most = 0;
    for (const Layout layout : kLayouts) {
      if (!own.launches() || !own.may_take(layout, false)) continue;
      // A class kernel needs at least as much as any exact kernel of its lengths.
      const SharedExecutable kernel = dispatcher.get(call, checked, layout, Want::kClass);
      most = std::max(most, own.launch(*kernel).workspace_bytes());
    }
    return Workspace::needed_for(most);
  });
}

Pinned pin(detail::Dispatcher& dispatcher, const Call& call, const Checked& checked,
           const Exec& exec) {
  if (call.on_gpu()) return {{}, {}, cuda::pin(dispatcher, call, checked, exec)};
  Pinned pinned = {program_of(call), {}, {}};
  with_family({dispatcher, call, checked}, [&](const auto& own) {
    for (const Layout layout : kLayouts) {
      if (!own.has_kernels() || !own.may_take(layout, true)) continue;
      pinned.kernels[static_cast<std::size_t>(layout)] =
          dispatcher.get(call, checked, layout, dispatcher.prepared_want());
    }
    if (exec.workspace.empty() || !own.launches()) return;
    const Workspace is_large_enough(*call.op, exec.workspace,
                                    own.launch(*pinned.kernel(own.layout())).workspace_bytes());
  });
  return pinned;
}

void run_pinned(detail::Dispatcher& dispatcher, const Call& call, const Checked& checked,
                const Exec& exec, const Pinned& pinned) {
  if (pinned.gpu) return cuda::run(dispatcher, call, checked, exec, pinned.gpu.get());
  with_family({dispatcher, call, checked}, [&](const auto& own) {
    run_on_cpu(own, own.launches() ? pinned.kernel(own.layout()) : nullptr, exec.workspace,
               &pinned.program);
  });
}

}  // namespace rowjit::runtime
