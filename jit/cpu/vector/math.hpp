// The element-wise opcodes of the IR, in the vector IR.
#pragma once

#include <span>

#include "ir/opcode.hpp"
#include "jit/cpu/vector/builder.hpp"

namespace rowjit::jit::cpu {

/// The most vectors that are computed side by side.
inline constexpr int kMaxBundle = 4;

using Arguments3 = std::array<Vector, 3>;

/// Computes `opcode` for each set of arguments. A long chain is emitted one step at a time for all
/// of them, because a processor's scheduler is too small to overlap whole chains by itself.
/// `flush` says that the kernel runs with subnormals flushed.
void compute(Builder& b, ir::Opcode opcode, std::span<const Arguments3> arguments,
             std::span<Reg> results, bool flush);

}  // namespace rowjit::jit::cpu
