// Ops whose formulas are drawn at random from all that the compiler takes.
#pragma once

#include <cstdint>

#include "ir/ops/op.hpp"

namespace rowjit::test {

enum class Purpose : std::uint8_t {
  kAnyNodes,
  /// The outputs count how often a value differs from its own reduction, in whatever stage the two
  /// meet. They must be 0.
  kIdentities,
  kGradient,  ///< It is the derived backward op of a random one.
};

struct Recipe {
  std::uint64_t seed = 0;
  /// All but the first take only what users' ops have: no groups, limits, positions or roundings.
  Purpose purpose = Purpose::kAnyNodes;
  ir::Reduces reduces = ir::Reduces::kTrailingAxes;
  bool limited = false;  ///< Its rows end early.
  bool flushes = false;
  int steps = 0;  ///< Each adds a few nodes.
  int crowd = 0;  ///< So many values, masks and sums are alive at once.
};

/// The op is never freed, as its address is in the keys of kernels. Its inputs should be of about
/// unit size, and `n` about a column's number. Any outputs may be left out.
const ir::Op& random_op(const Recipe& recipe);

}  // namespace rowjit::test
