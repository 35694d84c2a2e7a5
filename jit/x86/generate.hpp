#pragma once

#include <cstdint>
#include <vector>

#include "jit/plan.hpp"
#include "jit/schedule/sweeps.hpp"

namespace rowjit::jit::x86 {

/// Appends the machine code of one stage to `code`, and sets the stage's functions and scratch.
void generate(const ir::Program& program, const Schedule& schedule, const Task& task, Stage& stage,
              std::vector<std::uint8_t>& code);

}  // namespace rowjit::jit::x86
