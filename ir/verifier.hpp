#pragma once

#include <cstdint>
#include <string>

#include "ir/program.hpp"

namespace rowjit::ir {

/// What is wrong with `node` as node number `id` of `program`, whose earlier nodes are sound; empty
/// if nothing is. `node.varies` is not looked at.
std::string find_fault(const Program& program, const Node& node, NodeId id);

/// A user's Definition may rank and pick whatever it computes. A Program that is to run may not.
enum class Purpose : std::uint8_t { kToRun, kDefinition };

/// Throws an Error that names the first fault, and its node.
void verify(const Program& program, Purpose purpose = Purpose::kToRun);

}  // namespace rowjit::ir
