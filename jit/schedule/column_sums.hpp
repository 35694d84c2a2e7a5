// Cuts vector code into stages at its sums across rows.
#pragma once

#include <span>

#include "ir/program.hpp"
#include "jit/plan.hpp"

namespace rowjit::jit {

/// Adds SweepStages to `plan`. Stages over the rows take turns with stages across them. One of the
/// first kind accumulates partial sums, and the next adds those up: it is a Program like any other,
/// with the axes swapped. Only the last stage over the rows stores to them, so outputs may take the
/// place of inputs. `program` is fused, and `sources` has the memory behind each of its operands.
void cut_at_column_sums(const ir::Program& program, std::span<const Source> sources, Plan& plan);

}  // namespace rowjit::jit
