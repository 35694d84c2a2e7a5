// The kernels of a RankStage. prelude/rank.cuh explains them. They serve every length and any
// strides.
#pragma once

#include <string>

#include "jit/cuda/plan.hpp"

namespace rowjit::jit::cuda {

enum RankKernel : std::uint8_t { kTakeTurns, kSift, kMerge };

/// Fills in `code`, and gives the source.
std::string generate_rank(const RankStage& stage, StageCode& code);

}  // namespace rowjit::jit::cuda
