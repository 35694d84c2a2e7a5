#include "jit/cuda/sweep_code.hpp"

#include <algorithm>

#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit::cuda {
namespace {

using ir::NodeId;
using ir::Opcode;

int chunk_bytes(const ir::Program& program, NodeId load, const Tiling& tiling) {
  return tiling.width * static_cast<int>(size_of(program.operands[program[load].index].dtype));
}

}  // namespace

std::vector<NodeId> number_reductions(const ir::Program& program, const Sweep& sweep) {
  std::vector<NodeId> numbered;
  for (const NodeId total : sweep.reductions) {
    if (program[total].opcode != Opcode::kExpTotal) continue;
    const auto top = std::ranges::find_if(sweep.reductions, [&](NodeId id) {
      return program[id].opcode == Opcode::kFastMax &&
             program[id].args[0] == program[total].args[0];
    });
    numbered.push_back(top == sweep.reductions.end() ? ir::kNoNode : *top);
    numbered.push_back(total);
  }
  for (const NodeId id : sweep.reductions) {
    if (!contains(numbered, id)) numbered.push_back(id);
  }
  if (numbered.size() > 64) unsupported("more than 64 reductions side by side for a GPU");
  return numbered;
}

std::vector<NodeId> element_loads(const ir::Program& program, const Sweep& sweep) {
  std::vector<NodeId> loads = sweep.nodes;
  std::erase_if(loads, [&](NodeId id) {
    return program[id].opcode != Opcode::kLoad || program[id].varies != ir::kPerElement;
  });
  return loads;
}

std::vector<Stashed> choose_stashed(const ir::Program& program, const Schedule& schedule,
                                    const Tiling& tiling) {
  std::vector<Stashed> stashed;
  std::vector<int> first_sweeps(program.nodes.size(), -1);
  int offset = 0;
  for (int number = 0; tiling.streamed && number < std::ssize(schedule.sweeps); ++number) {
    if (schedule.sweeps[number].head) continue;
    for (const NodeId load : element_loads(program, schedule.sweeps[number])) {
      if (first_sweeps[load] < 0) {
        first_sweeps[load] = number;
      } else if (ir::index_of(stashed, load, &Stashed::load) < 0) {
        stashed.push_back({load, first_sweeps[load], offset});
        offset += chunk_bytes(program, load, tiling);
      }
    }
  }
  return stashed;
}

void describe_sweeps(const ir::Program& program, const Schedule& schedule, StageCode& code) {
  for (const Sweep& sweep : schedule.sweeps) {
    const int pass = code.sweeps.empty() ? 0 : code.sweeps.back().last_pass + 1;
    code.sweeps.push_back(
        {.pass = pass,
         .last_pass = pass + (sweep.after.revisions.empty() ? 0 : kMaxRevisions),
         .head = sweep.head,
         .reductions = static_cast<int>(number_reductions(program, sweep).size())});
  }
  for (const Stashed& input : choose_stashed(program, schedule, code.tiling))
    code.stash_bytes += chunk_bytes(program, input.load, code.tiling);
}

}  // namespace rowjit::jit::cuda
