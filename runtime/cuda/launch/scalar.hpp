// Launches the kernel of a scalar stage.
#pragma once

#include <cstdint>

#include "jit/cuda/plan.hpp"
#include "runtime/call/call.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

/// The part of the workspace in which a Plan's scalar stages keep their state. It starts with the
/// word that a failed `expect` sets.
std::int64_t scalar_state_bytes(const jit::cuda::Plan& plan);
/// Ahead of the first stage.
void clear_scalar_state(const jit::cuda::Plan& plan, std::int64_t rows, std::int64_t cols,
                        CUdeviceptr state, CUstream stream);

void launch_scalar_stage(const jit::cuda::Plan& plan, std::size_t number, CUfunction function,
                         const Call& call, const ir::Binding& binding, CUdeviceptr state,
                         const Scope& scope);

}  // namespace rowjit::runtime::cuda
