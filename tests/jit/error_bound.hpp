#pragma once

#include "ir/program.hpp"

namespace rowjit::test {

/// A Program with the same operands that stores, in place of each result, how far a kernel that
/// computes in f32 may be from it before the store rounds. It is infinite or NaN where nothing can
/// be said. Positions along the row must be exact.
ir::Program error_bound(const ir::Program& program);

}  // namespace rowjit::test
