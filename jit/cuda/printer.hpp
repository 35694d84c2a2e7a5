// Prints a scheduled stage as CUDA C++, in the terms of the files in prelude/.
#pragma once

#include <string>

#include "jit/cuda/plan.hpp"
#include "jit/schedule/sweeps.hpp"

namespace rowjit::jit::cuda {

/// The stage's Tiling, its body and its kernels.
std::string print_stage(const SweepStage& stage, const Schedule& schedule, const StageCode& code,
                        std::size_t number);

}  // namespace rowjit::jit::cuda
