// The order in which the interpreter computes a Program's nodes, whatever the sizes.
#pragma once

#include <vector>

#include "ir/program.hpp"

namespace rowjit::ir {

/// A walk along some axes. Each reduction becomes an array over the axes that it keeps. Everything
/// else is computed afresh in each pass that needs it.
struct Pass {
  AxisSet axes;
  NodeId limit;  ///< The one that holds in this pass, or kNoNode.
  /// What the pass is for: an expectation, a reduction, several sums, or all the stores over its
  /// axes. There is none in the pass that computes the eps of the moments that follow.
  std::vector<NodeId> roots;
  /// What they need, in order. The first `fixed` are the same everywhere.
  std::vector<NodeId> steps = {};
  std::size_t fixed = 0;
};

/// `program` must be verified. The stores come last.
std::vector<Pass> plan_passes(const Program& program);

}  // namespace rowjit::ir
