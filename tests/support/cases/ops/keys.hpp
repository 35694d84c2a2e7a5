#pragma once

#include "tests/support/cases/problem.hpp"

namespace rowjit::cases {

/// Gives Adam's table and moments the values and the errors that its reference has after one
/// step, so that errors add up over several.
void advance_adam(Problem& problem);

}  // namespace rowjit::cases
