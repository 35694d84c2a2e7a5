// The few problems that the tests of the runtime share, so that they share their kernels.
#pragma once

#include <vector>

#include "tests/support/check.hpp"

namespace rowjit::test {

/// The quickest to compile.
inline Problem small_problem(std::int64_t cols = 5) { return {"softmax_backward", {19, cols}}; }

/// Two kernels, with partial sums between them.
inline Problem summing_problem() { return {"layer_norm_backward", {150, 100}}; }

/// Several blocks to a row, and so a launch for each pass, with records between them.
inline Problem split_problem() { return {"softmax", {2, 60000}}; }

/// One for each kind of launch.
inline std::vector<Problem> sample_problems() {
  return {small_problem(), summing_problem(), split_problem(),
          Problem("rms_norm_backward", {3, 9001}), Problem("softmax", {2, 12288})};
}

/// The library unloads evicted modules when it next loads one. This leaves one more behind.
inline void load_a_module() {
  solve(small_problem(1), Context({.specialize = Specialize::always}));
}

}  // namespace rowjit::test
