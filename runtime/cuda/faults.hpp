// Kernels report bad data in host memory that the device can write, where rowjit::check finds it.
#pragma once

#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

/// The jit::cuda::Fault for the Scope's stream. All graphs share one, as they may run on any
/// stream.
CUdeviceptr fault_record(const Scope& scope);

}  // namespace rowjit::runtime::cuda
