// The path of a call: check, choose a back end and a kernel, run.
#pragma once

#include <cstddef>
#include <rowjit/context.hpp>
#include <span>

#include "runtime/engine.hpp"
#include "runtime/geometry.hpp"

namespace rowjit::runtime {

/// `exec.context` is ignored.
void run(detail::Engine& engine, const Call& call, const Exec& exec);
inline void run(const Call& call, const Exec& exec) {
  run(*detail::ContextAccess::engine(exec), call, exec);
}
std::size_t workspace_bytes(const Call& call, const Exec& exec);

// The pieces of `run`, for prepared calls.

/// Whether the engine would use generated code for these dtypes and this row length.
bool is_for_kernels(const detail::Engine& engine, const Checked& checked);
void run_kernels(detail::Engine& engine, const Executable& executable, const Call& call,
                 const Checked& checked, const Geometry& geometry, std::span<std::byte> workspace);
void run_interpreter(detail::Engine& engine, const ir::Program& program, const Call& call,
                     const Checked& checked);

/// Calls visit(layout) for each one that this geometry, or the same with fewer rows, could take.
template <class Visit>
void for_each_layout(const Geometry& geometry, bool may_be_split, Visit visit) {
  visit(jit::Layout::contiguous);
  if (geometry.layout == jit::Layout::strided) visit(jit::Layout::strided);
  if (may_be_split) visit(jit::Layout::split);
}

}  // namespace rowjit::runtime
