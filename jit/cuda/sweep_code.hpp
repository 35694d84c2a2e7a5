// What the kernel of a sweep stage and its launches must agree on.
#pragma once

#include <vector>

#include "jit/cuda/plan.hpp"
#include "jit/schedule/sweeps.hpp"

namespace rowjit::jit::cuda {

/// A sweep's reductions, as prelude/reduce.cuh numbers them. Each exp_total follows the maximum of
/// its argument, which is ir::kNoNode if the sweep has no node for that.
std::vector<ir::NodeId> number_reductions(const ir::Program& program, const Sweep& sweep);

/// The loads of a value for each element.
std::vector<ir::NodeId> element_loads(const ir::Program& program, const Sweep& sweep);

/// An input of a streamed row that several sweeps read.
struct Stashed {
  ir::NodeId load;
  int first_sweep;
  int offset;  ///< The bytes for each chunk that those before it take.
};

std::vector<Stashed> choose_stashed(const ir::Program& program, const Schedule& schedule,
                                    const Tiling& tiling);

/// Fills in `sweeps` and `stash_bytes`.
void describe_sweeps(const ir::Program& program, const Schedule& schedule, StageCode& code);

}  // namespace rowjit::jit::cuda
