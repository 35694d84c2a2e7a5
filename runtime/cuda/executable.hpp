// A compiled Plan, and the modules made of it in each CUDA context that it has run in.
#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/cuda/nvrtc/compile.hpp"
#include "runtime/cuda/scope.hpp"
#include "runtime/kernels/compiled_kernel.hpp"

namespace rowjit::runtime::cuda {

/// Letting go of the last reference only retires a module, and calls no driver function. It is
/// unloaded when another is loaded in that context, if a fence shows that its launches have
/// finished.
using SharedModule = std::shared_ptr<Module>;

class GpuExecutable : public CompiledKernel {
 public:
  GpuExecutable(const Descriptor& name, jit::cuda::Plan plan, Binary binary);

  [[nodiscard]] const jit::cuda::Plan& plan() const { return plan_; }
  /// Loads it if need be.
  [[nodiscard]] SharedModule module(const Scope& scope) const;

 private:
  [[nodiscard]] SharedModule load(const Scope& scope) const;

  jit::cuda::Plan plan_;
  Binary binary_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<const Residence*, SharedModule>> modules_;
};

/// Before launches that are captured: the graph, and all that is made of it, keeps the module.
void lend_to_graph(const SharedModule& module, const Scope& scope);
/// After launches that are not: the module stays loaded until they finish. Only its first launch on
/// a stream gets a fence here, which is enough for a stream that is used once.
void mark_launched(Module& module, const Scope& scope);
/// Fences the later launches of retired modules on the Scope's stream. Only a call can, as between
/// calls a stream may have been destroyed. Not while capturing.
void fence_retired(const Scope& scope);

}  // namespace rowjit::runtime::cuda
