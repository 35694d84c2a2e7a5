// Takes out of a Program the row values that vector code cannot or should not compute: those that
// come from integers, indices, picks, operands over only some row axes, and reductions across rows.
// So are the reductions of what is the same in every row, and the values for each column that
// follow from them. They are few beside the elements, and are computed in f64, which holds counts
// and indices exactly. placement.hpp decides which they are.
#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/program.hpp"
#include "jit/plan.hpp"
#include "jit/schedule/habits.hpp"
#include "jit/schedule/placement.hpp"

namespace rowjit::jit {

/// What vector code computes between two scalar stages.
struct VectorSection {
  ir::Program program;          ///< It has the axes of the whole. Its positions are loads of i32.
  std::vector<Source> sources;  ///< One for each operand.
  std::vector<bool> fusible;    ///< One for each node: see find_fusible.
};

using Section = std::variant<VectorSection, ScalarStage>;

/// `program` is expanded. The sections run in order, and only the last VectorSection stores
/// elements. The values that pass between them are added to the plan's intermediates.
std::vector<Section> cut_at_scalar_stages(ir::Program program, std::vector<bool> fusible,
                                          std::span<const Placement> placements, Habits habits,
                                          Plan& plan);

std::string print(const ScalarStage& stage);

}  // namespace rowjit::jit
