#pragma once

#include <string>

#include "ir/program.hpp"

namespace rowjit::ir {

/// A lowered Program may also hold the scheduler's opcodes.
enum class Level : std::uint8_t { kSource, kLowered };

/// What is wrong with `node` as node number `id` of `program`, whose earlier nodes are sound; empty
/// if nothing is. `node.varies` is not looked at.
std::string find_fault(const Program& program, const Node& node, NodeId id, Level level);

/// Throws an Error that names the first fault, and its node.
void verify(const Program& program, Level level = Level::kSource);

}  // namespace rowjit::ir
