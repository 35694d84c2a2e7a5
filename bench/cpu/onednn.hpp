// The peer. Only onednn.cpp sees its headers.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "bench/memory.hpp"

namespace bench::onednn {

struct Primitive {
  Work call;  ///< Nothing but the execution: memory and scratch are bound already.
  std::string implementation;
  /// Moves an operand to other memory of the same layout.
  std::function<void(std::string_view name, void* address)> place;
};

std::string version();

/// For the primitives made and run from now on.
void set_threads(int count);

void clear_cache();

/// The same call, on its tensors. Empty where oneDNN lacks the op, one of its operands or options,
/// or an implementation for this CPU.
std::optional<Primitive> make(const cases::Call& call);

}  // namespace bench::onednn
