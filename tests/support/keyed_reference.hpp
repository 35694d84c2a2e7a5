// The ops that group keys, as plain loops in f64 that share no code with the library.
#pragma once

#include <string>
#include <vector>

#include "tests/support/keyed_problem.hpp"

namespace rowjit::test {

/// A value, and how far the roundings of a correct kernel can have taken its own from it.
struct Approximation {
  double value = 0;
  double error = 0;
};

struct KeyedExpectation {
  ByPart<std::vector<Approximation>> floats;  ///< NaN where nothing is to be written.
  ByPart<Integers> integers;
};

/// An optimizer starts from `before` if that is given, so that errors add up over its steps.
KeyedExpectation expectation_of(const KeyedProblem& problem,
                                const KeyedExpectation* before = nullptr);

/// These describe the first difference, and are empty if there is none.
std::string compare(const KeyedProblem& problem, const KeyedResults& results,
                    const KeyedExpectation& expected);
std::string compare_bits(const KeyedResults& results, const KeyedResults& expected);

}  // namespace rowjit::test
