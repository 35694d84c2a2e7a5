#pragma once

#include <string>

#include "ir/program.hpp"

namespace rowjit::ir {

/// What is wrong with `node` as node number `id` of `program`, whose earlier nodes are sound; empty
/// if nothing is. `node.varies` is not looked at.
std::string find_fault(const Program& program, const Node& node, NodeId id);

/// Throws an Error that names the first fault, and its node.
void verify(const Program& program);

}  // namespace rowjit::ir
