// Runs a Program in f64. This defines the meaning of the IR.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "ir/interpret/binding.hpp"
#include "ir/interpret/passes.hpp"

namespace rowjit::ir {

/// `program` must be verified. An output may be the very same view as an input over the same axes.
/// After a fault nothing has been stored.
std::optional<DataFault> interpret(const Program& program, const Binding& binding);
/// The same for a Program that ranks nothing, by passes that were planned ahead. It allocates
/// only what does not fit in `memory`.
std::optional<DataFault> interpret(const Program& program, std::span<const Pass> passes,
                                   const Binding& binding, std::span<std::byte> memory);

/// Enough memory for a run in which no reduction has more than so many results.
std::int64_t interpreter_bytes(const Program& program, std::span<const Pass> passes,
                               std::int64_t results);

}  // namespace rowjit::ir
