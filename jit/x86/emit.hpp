#pragma once

#include <cstdint>
#include <vector>

#include "jit/plan.hpp"
#include "jit/x86/vector_ir.hpp"

namespace rowjit::jit::x86 {

/// Allocates its registers, and appends it to `code` with the emitter of its instruction set.
Stage::Function assemble(Function function, std::vector<std::uint8_t>& code);

/// These append the constants and the machine code of an allocated function to `code`.
Stage::Function emit_avx2(const Function& function, std::vector<std::uint8_t>& code);
Stage::Function emit_avx512(const Function& function, std::vector<std::uint8_t>& code);

}  // namespace rowjit::jit::x86
