// Spells tanh, sigmoid, erf, log1p, expm1 and pow in arithmetic, exp and log, for every target.
#pragma once

#include "ir/builder.hpp"

namespace rowjit::jit {

/// `opcode` is_composite. Only pow reads `b`. The result has the error in `precision` that
/// ir/error_bound.cpp states, and is a NaN if an argument is.
ir::Value expand_function(ir::Opcode opcode, ir::Value a, ir::Value b, DType precision);

/// sigmoid(x) * sigmoid(-x), which is in the slopes of sigmoid and tanh. It needs no select.
ir::Value expand_sigmoid_slope(ir::Value x);

}  // namespace rowjit::jit
