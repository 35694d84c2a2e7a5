#include "runtime/cpu/executable.hpp"

#include <algorithm>

#include "jit/cpu/target.hpp"

namespace rowjit::runtime {

Executable::Executable(const Descriptor& name, jit::cpu::Plan compiled)
    : CompiledKernel{name}, plan(std::move(compiled)), pages(plan.code) {
  bytes = pages.bytes();
  host_code = pages.start();
  memory_error = pages.error();
  plan.code = std::vector<std::uint8_t>();
  const auto* const only = plan.stages.size() == 1 ? plan.find<jit::SweepStage>() : nullptr;
  is_one_function = only != nullptr && !only->across_rows &&
                    plan.stage_code[0].functions.size() == 1 &&
                    std::ranges::all_of(only->program.operands, [&](const ir::Operand& operand) {
                      return jit::cpu::dtype_in_code(operand.dtype, operand.output,
                                                     plan.precision) == operand.dtype;
                    });
  plan.drop_sweep_programs();
  if (!is_one_function) return;
  std::array<int, ir::kMaxOperands> given = {};
  for (int index = 0, count = 0; index < ir::kMaxOperands; ++index) {
    if (name.signature[index]) given[count++] = index;
  }
  parameters.reserve(only->sources.size());
  for (const jit::Source& source : only->sources) parameters.push_back(given[source.index]);
}

}  // namespace rowjit::runtime
