// The path of a checked call on the CPU, for an op that ranks the elements of each row.
#pragma once

#include <span>

#include "runtime/engine.hpp"

namespace rowjit::runtime::select {

inline bool ranks(const ir::Op& op) { return op.reduces == ir::Reduces::kToRanks; }

/// The kernel for any call of this form, or null if the interpreter must do.
SharedExecutable pin(detail::Engine& engine, const Call& call, const Checked& checked,
                     std::span<std::byte> workspace);
void run(detail::Engine& engine, const Call& call, const Checked& checked,
         std::span<std::byte> workspace, const Executable* pinned = nullptr);
std::size_t workspace_bytes(detail::Engine& engine, const Call& call, const Checked& checked);

}  // namespace rowjit::runtime::select
