// Cuts a Program into stages: at its reductions across rows, and around its scalar work.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/program.hpp"
#include "jit/outline.hpp"

namespace rowjit::jit {

/// Its Program has the axes ir::kPerRow and ir::kPerColumn, and reduces only along the row.
struct StageProgram : StageOutline {
  ir::Program program;  ///< Empty for a scalar stage.
};

/// Stages over the rows take turns with stages across them. One of the first kind accumulates
/// partial sums, and the next adds those up: it is a Program like any other, with the axes swapped.
/// Only the last stage over the rows stores to them, so outputs may take the place of inputs.
/// `program` is as the formula gave it. This fills `outline`, and gives no stages for a Program
/// that groups keys or ranks.
std::vector<StageProgram> cut_into_stages(const ir::Program& program, Outline& outline);

std::string print(const Outline& outline, const ir::Program& program);
std::string print(const ScalarStage& stage);

}  // namespace rowjit::jit
