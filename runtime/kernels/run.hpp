// The path of a call: check, choose a back end and a kernel, run.
#pragma once

#include <array>

#include "runtime/cuda/dispatch.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime {

/// `exec.context` is ignored.
void run(detail::Dispatcher& dispatcher, const Call& call, const Exec& exec);
inline void run(const Call& call, const Exec& exec) {
  run(*detail::ContextAccess::dispatcher(exec), call, exec);
}
std::size_t workspace_bytes(const Call& call, const Exec& exec);

/// All that a prepared call may need, whatever its strides and its number of rows.
struct Pinned {
  ir::Program program;                      ///< For the interpreter.
  std::array<SharedExecutable, 4> kernels;  ///< By layout.
  std::shared_ptr<const cuda::Pinned> gpu;

  /// With packing, the contiguous kernel stands in for any other. Null if there are no kernels.
  [[nodiscard]] const Executable* kernel(jit::Layout layout = jit::Layout::contiguous) const {
    const SharedExecutable& own = kernels[static_cast<std::size_t>(layout)];
    return (own ? own : kernels[0]).get();
  }
};

/// Throws if `exec` has a workspace that is too small.
Pinned pin(detail::Dispatcher& dispatcher, const Call& call, const Checked& checked,
           const Exec& exec);
void run_pinned(detail::Dispatcher& dispatcher, const Call& call, const Checked& checked,
                const Exec& exec, const Pinned& pinned);

}  // namespace rowjit::runtime
