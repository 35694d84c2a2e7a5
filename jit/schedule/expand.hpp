#pragma once

#include "ir/program.hpp"
#include "jit/schedule/habits.hpp"

namespace rowjit::jit {

/// Replaces moments, exp_sum, max and maximum with forms that are stable in `precision`. Nodes that
/// no output needs stay, so that no later pass rounds a result by which outputs a call has.
ir::Program expand(const ir::Program& program, DType precision, Habits habits);

}  // namespace rowjit::jit
