// Calls of the ops on rows.
#pragma once

#include "problem.hpp"

namespace rowjit::tools::selftest {

/// Every output is asked for, and a norm has all its inputs. `with_options` adds masks, a scale,
/// class weights, smoothing and the like. A group norm gets about as many elements as `shape` has.
Problem make_dense_problem(const ir::Op& op, DType dtype, const Shape& shape, bool with_options);

}  // namespace rowjit::tools::selftest
