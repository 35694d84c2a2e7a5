// Calls of the ops on keys.
#pragma once

#include <cstdint>
#include <string>

#include "problem.hpp"

namespace rowjit::tools::selftest {

struct KeyedShape {
  Shape rows;                ///< One for each key.
  std::int64_t entries = 1;  ///< Keys are drawn from so many, which a table has.
  bool bounded = true;       ///< False: an op that can do without a bound gets keys of any size.
  bool frequent = false;     ///< One key is half of them.
};

/// Each dtype stands for a variant too, since `unique` has no floats. With f16 the keys are i32.
/// With bf16 flags are set, there is a `padding_idx`, and options are tensors where they may be.
Problem make_keyed_problem(const ir::Op& op, DType dtype, const KeyedShape& shape);

}  // namespace rowjit::tools::selftest
