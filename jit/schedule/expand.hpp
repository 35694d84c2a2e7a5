#pragma once

#include "ir/program.hpp"

namespace rowjit::jit {

/// Replaces moments, exp_sum, max and maximum with forms that are stable in f32. Nodes that no
/// output needs stay, for `fuse` to see.
ir::Program expand(const ir::Program& program);

}  // namespace rowjit::jit
