// Row lengths fall into a few classes, and a length's class fixes the order of its reductions.
//
// The order, for vectors of W lanes: column j belongs to lane j % W. In each lane, four
// neighbouring vectors (a group) are added in turn, then the 16 groups of a block, then the blocks.
// Last the lanes are added pairwise, at the distances of `lane_distance`. No chain but that of the
// blocks is longer than 16, so an outlier swallows few terms, and that one is compensated when it
// is long. Every strategy and layout runs this same order, which is why a row always gets the same
// bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "jit/cpu/target.hpp"
#include "jit/layout.hpp"

namespace rowjit::jit::cpu {

inline constexpr int kGroupVectors = 4;
inline constexpr int kBlockVectors = 16 * kGroupVectors;
/// Rows up to this long are narrow, and run in tiles.
inline constexpr int kNarrowVectors = 16;
/// Beyond this the sum of the blocks is compensated.
inline constexpr int kPlainVectors = 8 * kBlockVectors;
/// Beyond this, values are recomputed in each sweep, so that scratch memory stays bounded.
inline constexpr std::int64_t kMaxKeptColumns = 1 << 20;

/// The class of rows of `cols` >= 1 columns.
constexpr SizeClass size_class(Isa isa, Layout layout, std::int64_t cols) {
  const std::int64_t lanes = lanes_of(isa);
  if (cols <= kNarrowVectors * lanes) {
    if (cols > lanes && layout == Layout::contiguous) {
      const std::int64_t top = (cols + lanes - 1) & -lanes;
      return {top - lanes + 1, top};
    }
    const auto top = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(cols)));
    return {top / 2 + 1, top};
  }
  std::int64_t below = kNarrowVectors * lanes;
  for (const std::int64_t top : {kBlockVectors * lanes, kPlainVectors * lanes, kMaxKeptColumns}) {
    if (cols <= top) return {below + 1, top};
    below = top;
  }
  return {below + 1, kAnyLength};
}

/// What the order of reductions takes from a size class.
struct Order {
  int lanes = 1;
  /// The columns of a head_mean. It is a power of two, which makes the mean of equal values exact.
  /// In a narrow row it is at least half of them, which puts it within a deviation of the mean.
  int head = 1;
  bool blocked = true;  ///< A row may have more than one block.
  bool compensated = true;

  [[nodiscard]] int group_columns() const { return kGroupVectors * lanes; }
  [[nodiscard]] int block_columns() const { return kBlockVectors * lanes; }
};

/// Lanes of f64 have the same classes, so their rows are compensated only from twice as many
/// blocks.
constexpr Order order_of(Isa isa, SizeClass cols, DType lane = DType::f32) {
  const int lanes = lanes_of(isa), own = lanes_of(isa, lane);
  const bool narrow = cols.max <= kNarrowVectors * lanes;
  const auto half = [&] { return std::bit_ceil(static_cast<unsigned>(cols.max)) / 2; };
  return {.lanes = own,
          .head = narrow ? std::max(1, static_cast<int>(half())) : kGroupVectors * own,
          .blocked = cols.max > kBlockVectors * own,
          .compensated = cols.max > kPlainVectors * lanes};
}

}  // namespace rowjit::jit::cpu
