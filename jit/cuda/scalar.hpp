// The code of a scalar stage. prelude/scalar.cuh has its frame.
#pragma once

#include <span>
#include <string>

#include "jit/cuda/plan.hpp"

namespace rowjit::jit::cuda {

/// A kernel, or for a stage that is in the next one, the function `compute_own_values`.
std::string print_scalar_stage(const ScalarStage& stage, const StageCode& code,
                               std::span<const Total> totals);

}  // namespace rowjit::jit::cuda
