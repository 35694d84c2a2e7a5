#pragma once

#include "ir/program.hpp"
#include "jit/schedule/uniforms.hpp"

namespace rowjit::jit {

/// Forms the FMAs, and moves what depends on no tensor to `uniforms`. This is the last pass that
/// changes rounding. It comes before any choice of strategy, so all strategies round alike.
ir::Program fuse(const ir::Program& program, UniformCode& uniforms);

}  // namespace rowjit::jit
