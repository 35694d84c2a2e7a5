#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "ir/interpret/binding.hpp"

namespace rowjit::ir {

/// The positions along some axes, in row-major order, a block at a time.
class Walk {
 public:
  static constexpr int kBlock = 128;
  using Offsets = std::array<std::int64_t, kBlock>;

  Walk(const Binding& binding, AxisSet axes) {
    for (int d = binding.rank - 1; d >= 0; --d) {
      if (!binding.has(axes, d) || binding.extents[d] == 1) continue;
      dimensions_[rank_] = d;
      total_ *= extents_[rank_++] = binding.extents[d];
    }
  }

  [[nodiscard]] std::int64_t first() const { return first_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] std::int64_t total() const { return total_; }
  /// How many positions in a row are at the same place along `axes`.
  [[nodiscard]] std::int64_t repeats(const Binding& binding, AxisSet axes) const {
    std::int64_t count = 1;
    for (int i = 0; i < rank_ && !binding.has(axes, dimensions_[i]); ++i) count *= extents_[i];
    return count;
  }

  bool next() {
    first_ += size_;
    std::int64_t carry = size_;
    size_ = static_cast<int>(std::min<std::int64_t>(kBlock, total_ - first_));
    for (int i = 0; size_ > 0 && carry > 0; ++i) {
      position_[i] += carry;
      carry = position_[i] < extents_[i] ? 0 : position_[i] / extents_[i];
      position_[i] -= carry * extents_[i];
    }
    return size_ > 0;
  }

  /// Part of a block, in which an operand's offsets are evenly spaced.
  struct Run {
    int first, count;
    std::int64_t offset, step;
  };

  template <class Visit>
  void for_each_run(const Binding::PerDimension& strides, Visit visit) const {
    const auto stride = [&](int i) { return strides[dimensions_[i]]; };
    const std::int64_t step = stride(0);
    // A run goes on through the dimensions that continue it.
    std::int64_t length = extents_[0], from = position_[0], start = 0;
    int outer = 1;
    for (; outer < rank_ && stride(outer) == step * length; length *= extents_[outer++])
      from += position_[outer] * length;
    if (outer >= rank_) return visit(Run{0, size_, from * step, step});
    Binding::PerDimension position = position_;
    for (int i = outer; i < rank_; ++i) start += position[i] * stride(i);
    for (int filled = 0;; from = 0) {
      const int count = static_cast<int>(std::min<std::int64_t>(size_ - filled, length - from));
      visit(Run{filled, count, start + from * step, step});
      filled += count;
      if (filled == size_) return;
      int i = outer;
      for (; ++position[i] == extents_[i]; position[i++] = 0)
        start -= (extents_[i] - 1) * stride(i);
      start += stride(i);
    }
  }

  /// The offset of any position.
  [[nodiscard]] std::int64_t offset_of(std::int64_t position,
                                       const Binding::PerDimension& strides) const {
    std::int64_t offset = 0;
    int i = 0;
    for (; i + 1 < rank_; position /= extents_[i++])
      offset += position % extents_[i] * strides[dimensions_[i]];
    return offset + position * strides[dimensions_[i]];
  }

  [[nodiscard]] Offsets offsets(const Binding::PerDimension& strides) const {
    Offsets offsets;
    for_each_run(strides, [&](const Run& run) {
      for (int i = 0; i < run.count; ++i) offsets[run.first + i] = run.offset + i * run.step;
    });
    return offsets;
  }

 private:
  // From the inside out.
  std::array<int, kMaxDimensions> dimensions_ = {};
  Binding::PerDimension extents_ = {1}, position_ = {};
  int rank_ = 0;
  int size_ = 0;
  std::int64_t total_ = 1;
  std::int64_t first_ = 0;
};

}  // namespace rowjit::ir
