// Kernels report bad data in host memory that the device can write, where the next call or
// rowjit::check finds it.
#pragma once

#include "ir/ops/op.hpp"
#include "runtime/call/call.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

/// The jit::cuda::Fault for the Scope's stream. All graphs share one, as they may run on any
/// stream.
CUdeviceptr fault_record(const Scope& scope);

/// Throws what an earlier call on the Scope's stream, or a graph, has reported so far. It neither
/// waits nor calls the driver. `next` is the op that is then not run. Not while capturing.
void raise_earlier_fault(const Scope& scope, const ir::Op& next);

/// Both in one word, so that kernels that fail at the same time cannot mix them up.
std::uint64_t fault_name(const Call& call, int parameter);

}  // namespace rowjit::runtime::cuda
