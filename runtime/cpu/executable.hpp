// A Plan for the CPU, in executable memory.
#pragma once

#include <vector>

#include "jit/cpu/plan.hpp"
#include "runtime/cpu/code_pages.hpp"
#include "runtime/kernels/compiled_kernel.hpp"

namespace rowjit::runtime {

struct Executable : CompiledKernel {
  Executable(const Descriptor& name, jit::cpu::Plan compiled);

  /// If not, the system refused the memory, and the interpreter must do.
  [[nodiscard]] bool runnable() const { return host_code != nullptr; }

  jit::cpu::Plan plan;
  CodePages pages;
  bool is_one_function;         ///< Along the rows.
  std::vector<int> parameters;  ///< If so, those of the op that are behind its operands.
};

}  // namespace rowjit::runtime
