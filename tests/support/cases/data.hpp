// The values of a new problem's inputs.
#pragma once

#include "tests/support/cases/problem.hpp"
#include "tests/support/cases/random.hpp"

namespace rowjit::cases {

/// Fills an input by its place in the op's table, and by the problem's kind of data.
void fill(const Problem& problem, Operand& operand, std::uint64_t seed, Random& random);

/// In [0, last], and within one of either end or of a multiple of a power of two.
std::int64_t edge_up_to(std::int64_t last, Random& random);

/// Each seed gives another batch. A bound of 0 allows any key.
Integers draw_keys(Data kind, std::int64_t count, std::int64_t bound, std::uint64_t seed);
/// Uniform in [0, bound).
Integers random_keys(std::int64_t count, std::int64_t bound, std::uint64_t seed = 1);
/// The same, but half of them are one key and a sixteenth are padding.
Integers skewed_keys(std::int64_t count, std::int64_t bound, std::uint64_t seed = 1);

}  // namespace rowjit::cases
