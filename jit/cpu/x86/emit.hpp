// The machine code of x86-64. Nothing outside this folder uses Xbyak to emit code.
#pragma once

#include <cstdint>
#include <vector>

#include "jit/cpu/plan.hpp"
#include "jit/cpu/vector/vector_ir.hpp"

namespace rowjit::jit::cpu::x86 {

/// These append the constants and the machine code of an allocated function to `code`.
FunctionCode emit_avx2(const Function& function, std::vector<std::uint8_t>& code);
FunctionCode emit_avx512(const Function& function, std::vector<std::uint8_t>& code);

/// Appends the functions of jit/cpu/group.hpp, which serve both instruction sets.
std::vector<FunctionCode> emit_group(const GroupStage& group, std::vector<std::uint8_t>& code);

}  // namespace rowjit::jit::cpu::x86
