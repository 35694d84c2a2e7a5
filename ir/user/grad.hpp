// Reverse-mode differentiation of a user's op.
#pragma once

#include <string>
#include <vector>

#include "ir/user/definition.hpp"

namespace rowjit::ir {

using Names = std::vector<std::string>;

inline std::string backward_name(const std::string& forward) { return forward + "_backward"; }

/// See rowjit::grad. `forward` must be finished, and so is the result.
Definition grad(const Definition& forward, const Names& of, const Names& wrt, const Names& saved);

}  // namespace rowjit::ir
