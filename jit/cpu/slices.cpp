#include "jit/cpu/slices.hpp"

#include <cstddef>
#include <variant>

namespace rowjit::jit::cpu {

Slicing find_slicing(const jit::Plan& plan) {
  Slicing slicing;
  if (plan.find<ScalarStage>() == nullptr) return slicing;
  std::vector<bool> is_late(plan.intermediates.size());  // Stored only after the last slice.
  bool checks_data = false;
  for (int number = 0; number < std::ssize(plan.stages); ++number) {
    const auto* const scalar = std::get_if<ScalarStage>(&plan.stages[number]);
    const auto* const sweeps = std::get_if<SweepStage>(&plan.stages[number]);
    const ir::Program& program = scalar != nullptr ? scalar->program : sweeps->program;
    const std::vector<Source>& sources = scalar != nullptr ? scalar->sources : sweeps->sources;

    bool loads_late = false, stores = false;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const bool is_intermediate = sources[i].kind == Source::Kind::kIntermediate;
      loads_late = loads_late || (is_intermediate && is_late[sources[i].index]);
      stores = stores || (!is_intermediate && program.operands[i].output);
    }
    Turn turn = loads_late || stores ? Turn::kAfter : Turn::kBefore;
    if (scalar == nullptr || (scalar->kept & ir::kPerRow) != 0) turn = Turn::kEachSlice;
    if (scalar != nullptr && (scalar->reduced & ir::kPerRow) != 0) turn = Turn::kAcross;
    if (scalar != nullptr && (turn == Turn::kEachSlice || turn == Turn::kAcross))
      slicing.cuts_groups = slicing.cuts_groups && (scalar->kept & ir::kPerGroup) != 0;

    // Bad data must leave the outputs untouched.
    if ((loads_late && turn != Turn::kAfter) ||
        (checks_data && stores && turn == Turn::kEachSlice)) {
      slicing.phase_ends.push_back(number);
      is_late.assign(is_late.size(), false);
      checks_data = false;
    }
    checks_data =
        checks_data || (turn != Turn::kBefore && program.find(ir::Opcode::kExpect) != ir::kNoNode);
    for (std::size_t i = 0; turn >= Turn::kAcross && i < sources.size(); ++i) {
      if (sources[i].kind == Source::Kind::kIntermediate && program.operands[i].output)
        is_late[sources[i].index] = true;
    }
    slicing.turns.push_back(turn);
  }
  slicing.phase_ends.push_back(static_cast<int>(plan.stages.size()));
  return slicing;
}

}  // namespace rowjit::jit::cpu
