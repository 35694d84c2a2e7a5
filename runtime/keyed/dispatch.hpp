// The path of a checked call that groups keys, on the CPU.
#pragma once

#include <span>

#include "runtime/engine.hpp"

namespace rowjit::runtime::keyed {

/// The kernels of a prepared call, by jit::Layout. Without them, they come from the engine's cache.
using Pinned = std::array<SharedExecutable, 4>;

Pinned pin(detail::Engine& engine, const Call& call, const Checked& checked,
           std::span<std::byte> workspace);
void run(detail::Engine& engine, const Call& call, const Checked& checked,
         std::span<std::byte> workspace, const Pinned* pinned = nullptr);
std::size_t workspace_bytes(detail::Engine& engine, const Call& call, const Checked& checked);

}  // namespace rowjit::runtime::keyed
