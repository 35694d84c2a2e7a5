#pragma once

#include "jit/cpu/vector/vector_ir.hpp"

namespace rowjit::jit::cpu {

/// Rewrites `function` onto real registers, numbered from 0 within each bank. The lowest free one
/// is taken first, so the first parameter gets integer register 0.
void allocate_registers(Function& function);

}  // namespace rowjit::jit::cpu
