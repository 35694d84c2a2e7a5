// The sizes and memory of one run of a Program without a group.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ir/program.hpp"

namespace rowjit::ir {

/// One axis of a tensor may be split in two.
inline constexpr int kMaxDimensions = kMaxRank + 1;
/// A stage of a Plan has operands of its own, beside the Program's. No more fit in the 4 KB of a
/// CUDA kernel's parameters.
inline constexpr int kMaxBoundOperands = 28;

using PerAxis = std::array<std::int64_t, kMaxRank>;

/// Puts an axis outside `rank` others, which start as one of extent 1, and merges it into the last
/// if all operands allow that. `for_each_operand` calls its argument with each one's array of
/// strides, and its stride along the new axis.
template <class Extents, class ForEachOperand>
[[gnu::always_inline]] inline void add_axis(int& rank, Extents& extents, std::int64_t extent,
                                            ForEachOperand for_each_operand) {
  if (extent == 1) return;
  const int last = rank - 1, next = extents[last] == 1 ? last : last + 1;
  bool merges = next != last;
  for_each_operand([&](Extents& strides, std::int64_t stride) {
    strides[next] = stride;
    merges = merges && stride == strides[last] * extents[last];
  });
  if (merges) {
    extents[last] *= extent;
  } else {
    extents[next] = extent;
    rank = next + 1;
  }
}

/// The space has `rank` dimensions, each part of one of the Program's axes.
struct Binding {
  using PerDimension = std::array<std::int64_t, kMaxDimensions>;
  struct View {
    std::byte* data;
    PerDimension strides;  ///< In elements; 0 along the axes that the operand lacks.
  };

  int rank = 0;
  PerDimension extents = {};
  std::array<int, kMaxDimensions> axes = {};
  /// Set as far as the Program has operands. Clearing the rest would show in a small call.
  std::array<View, kMaxBoundOperands> operands;
  std::array<double, kMaxScalars> scalars = {};

  [[nodiscard]] bool has(AxisSet set, int dimension) const {
    return (set >> axes[dimension] & 1) != 0;
  }
  /// The positions along some axes.
  [[nodiscard]] std::int64_t count(AxisSet set) const {
    std::int64_t product = 1;
    for (int d = 0; d < rank; ++d) product *= has(set, d) ? extents[d] : 1;
    return product;
  }
  /// The strides of a row-major array over them.
  [[nodiscard]] PerDimension dense_strides(AxisSet set) const {
    PerDimension strides = {};
    std::int64_t stride = 1;
    for (int d = rank - 1; d >= 0; --d) {
      if (!has(set, d)) continue;
      strides[d] = stride;
      stride *= extents[d];
    }
    return strides;
  }
};

/// A `require`, an `expect` or a `check` that failed.
struct DataFault {
  int operand;
  std::int64_t position;  ///< The first that fails, in row-major order.
  std::int64_t limit;
  std::int64_t value;  ///< For a scalar or a `check`, the bits of a double.
};

}  // namespace rowjit::ir
