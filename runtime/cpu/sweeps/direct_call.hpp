// Small calls on contiguous tensors are one call of one kernel, and need no SweepLaunch.
#pragma once

#include <span>

#include "runtime/call/workspace.hpp"
#include "runtime/cpu/sweeps/launch.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime {

/// Whether the call has that form, and a kernel on the CPU. That is the contiguous one.
inline bool is_small_and_dense(const detail::Dispatcher& dispatcher, const Call& call,
                               const Checked& checked) {
  const std::int64_t half = checked.rows * checked.cols / 2;
  return checked.contiguous && checked.end_column_axis == call.data().rank() && checked.rows > 0 &&
         checked.cols > 0 && !call.on_gpu() && !call.op->ranks() && !call.op->orders() &&
         !call.op->has_steps && dispatcher.isa() != Isa::portable &&
         (half < kElementsPerLentWorker || half < elements_per_worker());
}

/// Whether such a call can skip the SweepLaunch, whose path also logs and verifies.
inline bool can_call_directly(const detail::Dispatcher& dispatcher, const Executable& executable) {
  return executable.is_one_function && executable.runnable() && dispatcher.config().verbose < 2 &&
         !dispatcher.config().verify;
}

/// The floating-point mode must be set.
inline void fill_direct_arguments(const Executable& executable, const Call& call,
                                  const Checked& checked, jit::cpu::Arguments& arguments) {
  arguments.rows = checked.rows;
  arguments.cols = checked.cols;
  arguments.stream = jit::cpu::kStreamNothing;
  if (!executable.plan.uniforms.empty())
    executable.plan.uniforms.evaluate(call.scalars, checked.rows, checked.cols,
                                      executable.plan.precision, arguments.uniforms);
  jit::cpu::Arguments::Operand* operand = arguments.operands.data();
  for (const int parameter : executable.parameters) {
    const Tensor& tensor = *call.tensors[parameter];
    *operand++ = {static_cast<std::byte*>(tensor.data()), checked.cols * size_of(tensor.dtype())};
  }
}

/// Likewise.
inline void call_directly(const detail::Dispatcher& dispatcher, const Executable& executable,
                          const jit::cpu::Arguments& arguments, std::span<std::byte> workspace) {
  const jit::cpu::StageCode& stage = executable.plan.stage_code[0];
  const Workspace memory(*executable.descriptor.op, workspace, stage.scratch_bytes(arguments.cols));
  dispatcher.invoke(executable, stage.functions[0], arguments, memory.start());
}

}  // namespace rowjit::runtime
