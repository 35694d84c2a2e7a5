// Cuts a Program into stages: at its reductions across rows, and around its scalar work.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/program.hpp"
#include "jit/plan.hpp"

namespace rowjit::jit {

/// The two axes of a stage's Program. Its reductions all run along the row.
inline constexpr ir::AxisSet kRowAxis = 1, kColumnAxis = 2, kBothAxes = kRowAxis | kColumnAxis;

struct StageProgram {
  ir::Program program;
  std::vector<Source> sources;  ///< One for each of its operands.
  bool across_rows = false;
  std::optional<ScalarStage> scalar = {};  ///< Then `program` is empty.
};

struct Staging {
  std::vector<StageProgram> stages;
  int partials = 0;
  int temporaries = 0;
  std::vector<Handed> handed;
};

/// Stages over the rows take turns with stages across them. One of the first kind accumulates
/// partial sums, and the next adds those up: it is a Program like any other, with the axes swapped.
/// Only the last stage over the rows stores to them, so outputs may take the place of inputs.
/// `program` is as the formula gave it.
Staging cut_into_stages(const ir::Program& program, UniformCode& uniforms);

std::string print(const ScalarStage& stage);

}  // namespace rowjit::jit
