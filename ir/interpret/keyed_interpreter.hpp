#pragma once

#include <optional>

#include "ir/interpret/keyed_binding.hpp"

namespace rowjit::ir {

/// Runs a verified Program that groups keys, in f64. After a fault nothing has been written.
std::optional<DataFault> interpret(const Program& program, const KeyedBinding& binding);

}  // namespace rowjit::ir
