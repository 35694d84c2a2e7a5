#pragma once

#include "tests/support/family_problem.hpp"

namespace rowjit::test {

/// The outputs of a call by name, in row-major order.
using FamilyResults = std::map<std::string_view, Values>;

/// As in compare.hpp: each describes the first difference, and gives an empty string for none.
std::string compare_with_formula(const FamilyProblem& problem, const FamilyResults& results);
std::string compare_bits(const FamilyResults& actual, const FamilyResults& expected);

}  // namespace rowjit::test
