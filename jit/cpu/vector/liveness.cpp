#include "jit/cpu/vector/liveness.hpp"

#include <algorithm>
#include <utility>

namespace rowjit::jit::cpu {
namespace {

// A spilled definition is a store, and makes the next use wait for it.
constexpr float kDefinitionCost = 4;
constexpr float kRarely = 1.0F / 64;

struct Loop {
  int start, end;
};

/// In the order of their starts.
std::vector<Loop> find_loops(const std::vector<Instruction>& code) {
  std::vector<Loop> loops;
  loops.reserve(32);
  for (int at = 0; at < std::ssize(code); ++at) {
    if (code[at].op == Op::kLoop) loops.push_back({at, -1});
    if (code[at].op == Op::kRepeatIf)
      std::ranges::find(loops.rbegin(), loops.rend(), -1, &Loop::end)->end = at;
  }
  return loops;
}

}  // namespace

Liveness::Liveness(const Function& function)
    : intervals_(function.registers.size()), first_ending_(function.code.size() + 1, kNoReg) {
  const std::vector<Loop> loops = find_loops(function.code);
  auto next_loop = loops.begin();
  std::vector<Loop> open;
  std::vector<float> outer_frequencies;
  float frequency = 1;
  int innermost = -1;
  for (int at = 0; at < std::ssize(function.code); ++at) {
    const Instruction& instruction = function.code[at];
    // What is alive before a loop and touched inside it stays alive past the loop's end.
    const auto touch = [&](Reg reg, float cost) {
      Interval& interval = intervals_[reg];
      interval.cost += cost;
      if (interval.end > at) return;
      interval.end = at;
      if (interval.start >= innermost) return;
      auto outermost = open.begin();
      while (outermost->start < interval.start) ++outermost;
      interval.end = outermost->end + 1;
    };
    for_each_read(instruction, [&](Reg reg) { touch(reg, frequency); });
    if (const Reg result = instruction.result; result != kNoReg) {
      if (intervals_[result].start < 0) intervals_[result].start = at;
      touch(result, function.registers[result].constant >= 0 ? 0 : kDefinitionCost * frequency);
    }
    if (instruction.op < Op::kLoop) continue;
    if (instruction.op == Op::kLoop) {
      open.push_back(*next_loop++);
      outer_frequencies.push_back(
          std::exchange(frequency, frequency * static_cast<float>(instruction.imm)));
    } else if (instruction.op == Op::kIf || instruction.op == Op::kIfRarely) {
      outer_frequencies.push_back(
          std::exchange(frequency, frequency * (instruction.op == Op::kIf ? 1 : kRarely)));
    } else {
      frequency = outer_frequencies.back();
      if (instruction.op != Op::kElse) outer_frequencies.pop_back();
      if (instruction.op == Op::kRepeatIf) open.pop_back();
    }
    innermost = open.empty() ? -1 : open.back().start;
  }
  for (Reg reg = 0; reg < std::ssize(intervals_); ++reg) {
    Interval& interval = intervals_[reg];
    if (interval.start >= 0) interval.next_ending = std::exchange(first_ending_[interval.end], reg);
  }
}

}  // namespace rowjit::jit::cpu
