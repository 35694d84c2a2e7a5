#pragma once

#include <vector>

#include "ir/program.hpp"

namespace rowjit::ir {

/// Whether `results` would be the same if the top of this exp_sum were any other number, as in
/// softmax. Then no gradient passes through the top, and nothing has to look for the maximum.
bool top_cancels(const Program& program, NodeId exp_sum, const std::vector<NodeId>& results);

}  // namespace rowjit::ir
