#pragma once

#include <vector>

#include "ir/program.hpp"
#include "jit/schedule/uniforms.hpp"

namespace rowjit::jit {

/// For each node, whether it is a product that may be fused into the sum that uses it. That is
/// decided once, on the whole formula, so that a value which two stages compute gets the same bits.
std::vector<bool> find_fusible(const ir::Program& program);

/// Forms the FMAs, and moves what depends on no tensor to `uniforms`. This is the last pass that
/// changes rounding. It comes before any choice of strategy, so all strategies round alike.
ir::Program fuse(const ir::Program& program, const std::vector<bool>& fusible,
                 UniformCode& uniforms);

}  // namespace rowjit::jit
