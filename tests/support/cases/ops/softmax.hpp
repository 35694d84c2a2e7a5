// Softmax of one row, in f64. A row of -inf has no probability.
#pragma once

#include "tests/support/cases/judge.hpp"

namespace rowjit::cases {

Estimates softmax_formula(Row x);
Estimates log_softmax_formula(Row x);

}  // namespace rowjit::cases
