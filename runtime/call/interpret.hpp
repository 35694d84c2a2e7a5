// Runs a checked call on the interpreter.
#pragma once

#include <optional>

#include "runtime/call/shapes.hpp"

namespace rowjit::runtime {

/// If not, no back end need run it. Keys are checked even if no output has elements.
inline bool has_effect(const Call& call, const Checked& checked) {
  return call.op->is_keyed() || writes_anything(call, checked);
}

/// `program` has the call's operands.
std::optional<ir::DataFault> interpret(const ir::Program& program, const Call& call,
                                       const Checked& checked);

}  // namespace rowjit::runtime
