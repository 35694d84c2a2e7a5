#include "runtime/kernels/run.hpp"

#include "base/float_mode.hpp"
#include "runtime/call/workspace.hpp"
#include "runtime/cpu/backend.hpp"
#include "runtime/cpu/sweeps/direct_call.hpp"

namespace rowjit::runtime {

void run(detail::Dispatcher& dispatcher, const Call& call, const Exec& exec, Framework* framework) {
  const Checked checked = check(call);
  if (!exec.workspace.empty()) check_workspace(call, checked.spans, exec.workspace);
  if (!is_small_and_dense(dispatcher, call, checked)) {
    const GpuCaller caller = {.framework = framework, .checks_addresses = framework == nullptr};
    return backend_of(call).run({dispatcher, call, checked, exec, caller}, nullptr);
  }

  // Such a call is over so soon that a virtual call or a Launch would show.
  const auto executable = from_cache<Executable>(dispatcher.choose(
      {call, checked, kCpuSweepKernels, {dispatcher.isa()}, jit::Layout::contiguous}));
  if (!can_call_directly(dispatcher, *executable))
    return run_sweeps({dispatcher, call, checked, exec}, *executable);
  const FloatMode mode(executable->plan.flush_subnormals);
  jit::cpu::Arguments arguments;
  fill_direct_arguments(*executable, call, checked, arguments);
  call_directly(dispatcher, *executable, arguments, exec.workspace);
}

std::size_t workspace_bytes(const Call& call, const Exec& exec) {
  detail::Dispatcher& dispatcher = *detail::ContextAccess::dispatcher(exec);
  const Checked checked = check(call);
  return Workspace::needed_for(backend_of(call).workspace_bytes({dispatcher, call, checked, exec}));
}

}  // namespace rowjit::runtime
