// Positions in a user's formula: whole numbers that stay exact where they are compared, picked with
// or stored. Vector code has only floats, so it gets them as `before`, `at` and `load_at`.
#pragma once

#include <vector>

#include "ir/builder.hpp"

namespace rowjit::ir {

/// For each node, whether it is a position.
std::vector<bool> find_positions(const Program& program);

bool loads_integers(const Program& program, const Node& node);

/// What a Program that is to run has for `node`, of a Definition that needs no steps. Its
/// arguments and its operand are already those of `builder`.
Value spell_positions(Builder& builder, const Node& node);

}  // namespace rowjit::ir
