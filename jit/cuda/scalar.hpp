// The kernel of a scalar stage. prelude/scalar.cuh has its frame.
#pragma once

#include <string>

#include "jit/cuda/plan.hpp"

namespace rowjit::jit::cuda {

inline constexpr int kScalarThreads = 128;
/// A reduction with one result is shared among at most this many warps.
inline constexpr int kMostScalarWarps = 1024;

std::string print_scalar_stage(const ScalarStage& stage, const StageCode& code);

}  // namespace rowjit::jit::cuda
