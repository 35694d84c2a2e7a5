#include "jit/cpu/slices.hpp"

#include <cstddef>
#include <variant>

namespace rowjit::jit::cpu {

std::vector<Turn> find_turns(const jit::Plan& plan) {
  if (plan.intermediates.empty() || plan.partials > 0) return {};
  std::vector<Turn> turns;
  std::vector<bool> is_late(plan.intermediates.size());  // Stored only after the last slice.
  bool checks_data = false, slices_store = false;
  for (const Stage& stage : plan.stages) {
    const auto* const scalar = std::get_if<ScalarStage>(&stage);
    const auto* const sweeps = std::get_if<SweepStage>(&stage);
    if (scalar == nullptr && (sweeps == nullptr || sweeps->across_rows)) return {};
    const ir::Program& program = scalar != nullptr ? scalar->program : sweeps->program;
    const std::vector<Source>& sources = scalar != nullptr ? scalar->sources : sweeps->sources;

    bool loads_late = false, stores = false;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const bool is_intermediate = sources[i].kind == Source::Kind::kIntermediate;
      loads_late = loads_late || (is_intermediate && is_late[sources[i].index]);
      stores = stores || (!is_intermediate && program.operands[i].output);
    }
    const bool expects = program.find(ir::Opcode::kExpect) != ir::kNoNode;
    Turn turn = loads_late || stores ? Turn::kAfter : Turn::kBefore;
    if (scalar == nullptr || (scalar->kept & ir::kPerRow) != 0) turn = Turn::kEachSlice;
    if (scalar != nullptr && (scalar->reduced & ir::kPerRow) != 0) turn = Turn::kAcross;
    if (loads_late && turn != Turn::kAfter) return {};

    checks_data = checks_data || (expects && turn != Turn::kBefore);
    slices_store = slices_store || (stores && turn == Turn::kEachSlice);
    for (std::size_t i = 0; turn >= Turn::kAcross && i < sources.size(); ++i) {
      if (sources[i].kind == Source::Kind::kIntermediate && program.operands[i].output)
        is_late[sources[i].index] = true;
    }
    turns.push_back(turn);
  }
  // Bad data must leave the outputs untouched.
  if (checks_data && slices_store) turns.clear();
  return turns;
}

}  // namespace rowjit::jit::cpu
