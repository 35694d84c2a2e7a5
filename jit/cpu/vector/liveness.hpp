#pragma once

#include <vector>

#include "jit/cpu/vector/vector_ir.hpp"

namespace rowjit::jit::cpu {

template <class Visit>
void for_each_read(const Instruction& instruction, Visit visit) {
  const auto visit_any = [&](Reg reg) {
    if (reg != kNoReg) visit(reg);
  };
  visit_any(instruction.sources[0]);
  visit_any(instruction.sources[1]);
  visit_any(instruction.sources[2]);
  visit_any(instruction.address.base);
  visit_any(instruction.address.index);
}

/// One interval of instructions for each virtual register, and what it would cost to spill it.
class Liveness {
 public:
  explicit Liveness(const Function& function);

  [[nodiscard]] bool is_defined(Reg reg) const { return intervals_[reg].start >= 0; }
  /// It is defined once, and never read.
  [[nodiscard]] bool is_dead(Reg reg) const { return intervals_[reg].start == intervals_[reg].end; }
  [[nodiscard]] int end(Reg reg) const { return intervals_[reg].end; }
  [[nodiscard]] float cost(Reg reg) const { return intervals_[reg].cost; }

  template <class Visit>
  void for_each_ending(int at, Visit visit) const {
    for (Reg reg = first_ending_[at]; reg != kNoReg; reg = intervals_[reg].next_ending) visit(reg);
  }

 private:
  struct Interval {
    int start = -1, end = -1;
    float cost = 0;
    Reg next_ending = kNoReg;  // At the same instruction.
  };

  std::vector<Interval> intervals_;
  std::vector<Reg> first_ending_;  // For each instruction.
};

}  // namespace rowjit::jit::cpu
