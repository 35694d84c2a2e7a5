#pragma once

#include "ir/program.hpp"

namespace rowjit::jit {

/// What is left of a Program when its rows have no columns: the outputs for each row, with every
/// reduction replaced by its value on nothing.
ir::Program for_empty_rows(const ir::Program& program);

}  // namespace rowjit::jit
