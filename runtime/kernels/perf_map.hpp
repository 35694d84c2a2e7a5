#pragma once

#include "runtime/kernels/compiled_kernel.hpp"

namespace rowjit::runtime {

/// Adds a line to the file in which `perf` looks up this process's generated code.
void name_for_perf(const CompiledKernel& kernel);

}  // namespace rowjit::runtime
