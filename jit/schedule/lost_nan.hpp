#pragma once

#include "ir/program.hpp"

namespace rowjit::jit {

/// Whether a result could differ if the top of this exp_sum lost a NaN of its row. Usually none
/// can, as the total is then NaN and meets whatever uses the top. A cheaper maximum will then do.
bool shows_lost_nan(const ir::Program& program, ir::NodeId exp_sum);

}  // namespace rowjit::jit
