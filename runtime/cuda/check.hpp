// What a call on a GPU must meet, beyond runtime/call/call.hpp. A bad address there would not fail
// one call, but ruin the whole CUDA context.
#pragma once

#include <rowjit/context.hpp>
#include <span>

#include "runtime/call/call.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

/// Settings, dtypes and alignment. It needs no driver.
void check_for_gpu(const Config& config, const Call& call, const Checked& checked);

/// That the device can reach the tensors and the workspace.
void check_memory(const Scope& scope, const Call& call, const Checked& checked,
                  std::span<std::byte> workspace);
void check_workspace_memory(const Scope& scope, const Call& call, std::span<std::byte> workspace);

}  // namespace rowjit::runtime::cuda
