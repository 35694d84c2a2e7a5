#include "jit/x86/generate.hpp"

#include "jit/x86/allocator.hpp"
#include "jit/x86/emit.hpp"
#include "jit/x86/strategies.hpp"

namespace rowjit::jit::x86 {

Stage::Function assemble(Function function, std::vector<std::uint8_t>& code) {
  allocate_registers(function);
  return (function.isa == Isa::avx512 ? emit_avx512 : emit_avx2)(function, code);
}

void generate(const ir::Program& program, const Schedule& schedule, const Task& task, Stage& stage,
              std::vector<std::uint8_t>& code) {
  StageContext context = {program, schedule, task};
  const auto add = [&](Function function) {
    stage.functions.push_back(assemble(std::move(function), code));
  };
  switch (schedule.strategy) {
    case Strategy::kNarrow:
      add(lower_narrow(context));
      break;
    case Strategy::kMedium:
      add(lower_medium(context));
      break;
    case Strategy::kLong:
      for (Function& function : lower_long(context)) add(std::move(function));
      break;
    case Strategy::kStrided:
      add(lower_strided(context));
      break;
  }
  stage.scratch = context.scratch;
}

}  // namespace rowjit::jit::x86
