#pragma once

#include <cstdint>

#include "ir/program.hpp"

namespace rowjit::jit {

/// When the total of an exp_sum is found. Beside its top, that saves a sweep along the row, but
/// leaves no exp for a later sweep to use again.
enum class Totals : std::uint8_t { kAfterTop, kBesideTop };

/// Replaces moments, exp_sum, max and maximum with forms that are stable in `precision`. Nodes that
/// no output needs stay, so that no later pass rounds a result by which outputs a call has.
ir::Program expand(const ir::Program& program, DType precision, Totals totals);

}  // namespace rowjit::jit
