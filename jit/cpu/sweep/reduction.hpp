// The parts of a reduction's order (see jit/cpu/size_class.hpp) that every strategy shares.
#pragma once

#include <array>
#include <limits>

#include "jit/cpu/sweep/lowering.hpp"

namespace rowjit::jit::cpu {

inline constexpr int kLaneLevels = 4;

/// Lanes meet at these distances, level by level, as far as there are so many.
inline int lane_distance(const VectorTarget& target, int level) {
  return target.is_wide() || level >= 2 ? 1 << level : 2 - level;
}

class Reduction {
 public:
  Reduction(Lowering& lowering, ir::NodeId id)
      : b_(&lowering.b),
        op_(lowering.program[id].opcode == ir::Opcode::kFastMax ? Op::kLarger : Op::kAdd),
        compensated_(lowering.order.compensated && op_ == Op::kAdd) {}

  [[nodiscard]] bool is_sum() const { return op_ == Op::kAdd; }
  [[nodiscard]] bool compensated() const { return compensated_; }

  /// It changes no bit of what it is combined with: +0 would change -0.
  [[nodiscard]] Reg identity() const {
    return b_->constant(is_sum() ? -0.0 : -std::numeric_limits<double>::infinity());
  }

  Reg combine(Vector a, Vector b, Reg into = kNoReg) const {
    return b_->apply(op_, a, b, {}, into);
  }

  /// The blocks so far, in variables. `lost` is what rounding took, if that is compensated.
  struct Total {
    Reg rounded;
    Reg lost = kNoReg;
  };

  [[nodiscard]] Total start() const {
    return {b_->variable_vector(identity()),
            compensated_ ? b_->variable_vector(identity()) : kNoReg};
  }

  void add_block(const Total& total, Reg block) const {
    if (!compensated_) return void(combine(total.rounded, block, total.rounded));
    // Knuth's two-sum.
    const auto sub = [&](Reg x, Reg y) { return b_->apply(Op::kSub, x, y); };
    const Reg next = combine(total.rounded, block), part = sub(next, total.rounded);
    combine(total.lost, combine(sub(total.rounded, sub(next, part)), sub(block, part)), total.lost);
    b_->assign(total.rounded, next);
  }

  /// A sum that is infinite has lost a NaN, and must not get it back.
  [[nodiscard]] Reg finish(const Total& total) const {
    if (!compensated_) return total.rounded;
    return b_->apply(Op::kSelect, b_->compare(Predicate::kEqual, total.lost, total.lost),
                     combine(total.rounded, total.lost), total.rounded);
  }

  /// Every lane of the result is the reduction of all lanes of `value`.
  [[nodiscard]] Reg across_lanes(Reg value) const {
    for (int level = 0; level < kLaneLevels; ++level) {
      const int distance = lane_distance(b_->target(), level);
      if (distance < b_->width())
        value = combine(value, b_->apply_immediate(Op::kSwap, distance, value));
    }
    return value;
  }

  /// One level of the same for many rows at once. From one vector for each of W rows, log2(W)
  /// levels leave a single vector with the result of row r in lane r, for under 3 instructions a
  /// row.
  [[nodiscard]] Reg fold(int level, Reg a, Reg b) const {
    const int distance = lane_distance(b_->target(), level);
    const Reg low = b_->apply_immediate(Op::kFoldLow, distance, a, b);
    return combine(low, b_->apply_immediate(Op::kFoldHigh, distance, a, b));
  }

 private:
  Builder* b_;
  Op op_;
  bool compensated_;
};

}  // namespace rowjit::jit::cpu
