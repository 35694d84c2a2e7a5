// Runs the scalar stages of a Plan, for one call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "jit/cuda/arguments.hpp"
#include "jit/cuda/plan.hpp"
#include "runtime/call/call.hpp"
#include "runtime/call/geometry.hpp"
#include "runtime/call/intermediates.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

/// The part of the workspace, after the intermediates, in which scalar stages keep their state.
std::int64_t scalar_state_bytes(const jit::cuda::Plan& plan);

class ScalarLaunch {
 public:
  /// `memory` has the intermediates, and then the state.
  ScalarLaunch(const jit::cuda::Plan& plan, const Call& call, const Checked& checked,
               const Geometry& geometry, const IntermediateMemory& intermediates,
               CUdeviceptr memory, const Scope& scope);

  /// Tells sweep kernels of the state.
  void describe_state(jit::cuda::SweepCall& call) const;
  /// Launches a stage. One that is in the next stage only gets its parameter.
  void run(std::size_t number, const Module& module);
  /// The second parameter of a sweep kernel that computes its own row values.
  [[nodiscard]] void* parameter() { return &parameter_; }

 private:
  void bind(const jit::ScalarStage& stage, const ir::Binding& whole, bool as_rows_are_run);

  const jit::cuda::Plan& plan_;
  const Call& call_;
  const Geometry& geometry_;
  const IntermediateMemory& intermediates_;
  CUdeviceptr memory_;
  const Scope& scope_;
  std::optional<ir::Binding> whole_;                                  // If there is a scalar stage.
  jit::cuda::ScalarArguments<jit::cuda::kScalarOperands> parameter_;  // Set only where it is read.
};

}  // namespace rowjit::runtime::cuda
