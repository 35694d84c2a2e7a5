// A Program that *orders*: it has a `mass_threshold` or a `first_beyond`. One input, the key, has a
// value for each element, and all other tensors have one for each row. Each reduction is of the key
// or of a *weight*: a function of the key and of row values, which must lie in [0, 1], and be 0 for
// a key of -inf. A row with a NaN has only a maximum.
//
// A row is worked through alone, and its values are f64. None of the reductions needs a sort.
#pragma once

#include <string>

#include "ir/program.hpp"

namespace rowjit::ir {

bool orders(const Program& program);

/// For the verifier: why the node cannot be in such a Program.
std::string ordering_fault(const Program& program, NodeId id);

/// The operand of the key, in a verified Program.
int key_operand(const Program& program);

/// The argument of a node that is its weight, or kNoNode.
NodeId weight_of(const Node& node);

}  // namespace rowjit::ir
