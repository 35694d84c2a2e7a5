// Regroups the scalar stages of a Plan, so that a call makes few launches and no memset.
//
// - Neighbouring scalar stages become the jobs of one kernel. A job that needs another's results is
//   in a later phase, and waits for it through counters in the workspace.
// - The first kernel of a Plan clears those counters, and so cannot have phases itself.
// - A reduction with one result leaves a part of its total for each block. Whatever needs the total
//   adds up the parts.
// - Cheap row values that the first sweep stage needs, and the first kernel cannot have, are
//   computed by the blocks of that stage.
// - What is left ahead of the first sweep stage, or after the last, joins the nearest kernel if it
//   can.
#pragma once

#include <string>

#include "jit/cuda/plan.hpp"

namespace rowjit::jit::cuda {

/// Afterwards each ScalarStage is one kernel, or else a part of the sweep stage after it. It has
/// the StageCode of each stage say which.
void regroup_scalar_stages(Plan& plan);

/// A line for each job.
std::string describe_jobs(const StageCode& code);

}  // namespace rowjit::jit::cuda
