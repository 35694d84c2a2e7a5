// Runs a Program in f64. This defines the meaning of the IR.
#pragma once

#include <optional>

#include "ir/interpret/binding.hpp"
#include "ir/program.hpp"

namespace rowjit::ir {

/// `program` must be verified. An output may be the very same view as an input over the same axes.
/// After a fault nothing has been stored.
std::optional<DataFault> interpret(const Program& program, const Binding& binding);
}  // namespace rowjit::ir
