// The kernels of a RankStage. prelude/rank.cuh explains them. They serve every length and any
// strides.
#pragma once

#include <string>

#include "jit/cuda/plan.hpp"

namespace rowjit::jit::cuda {

/// A stage that spreads has one kernel, and any other has five. The first three take turns.
enum RankKernel : std::uint8_t { kTakeOne, kTakeFew, kTakeMany, kSift, kMerge, kSpreadRows = 0 };

/// Fills in `code`, and gives the source.
std::string generate_rank(const Plan& plan, StageCode& code);

}  // namespace rowjit::jit::cuda
