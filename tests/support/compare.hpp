// Each comparison describes the first difference, and gives an empty string if there is none.
#pragma once

#include <string>

#include "tests/support/operands.hpp"

namespace rowjit::test {

/// A result is right if it is the rounding, to its dtype, of some value within the error that
/// reference.hpp allows. So a 16-bit result has no slack for a second rounding, while a tie may go
/// either way, as it does on Bochs.
std::string compare_with_formula(const Problem& problem, const Results& results);

std::string compare_bits(const Values& actual, const Values& expected);
std::string compare_bits(Op op, const Results& actual, const Results& expected);

/// For numbers worked out elsewhere. The tolerance is relative to max(1, |expected|), and shorter
/// `expected` values are repeated.
std::string compare_near(const Values& actual, const Values& expected, double tolerance);

}  // namespace rowjit::test
