// The kernels of a GroupStage and a SegmentStage. prelude/group.cuh and prelude/segment.cuh explain
// them.
#pragma once

#include <string>

#include "jit/cuda/plan.hpp"

namespace rowjit::jit::cuda {

/// Each fills in `code` for that stage of `plan`, and gives its source. The second source needs the
/// first.
std::string generate_group(const Plan& plan, StageCode& code);
std::string generate_segment(const Plan& plan, StageCode& code);

}  // namespace rowjit::jit::cuda
