// The back end for tensors in host memory. backend.cpp compiles its kernels, and run.cpp runs them.
#pragma once

#include "runtime/cpu/executable.hpp"
#include "runtime/kernels/backend.hpp"

namespace rowjit::runtime {

class CpuBackend final : public Backend {
 public:
  [[nodiscard]] const KernelSet& kernels_of(const ir::Op& op) const override;
  [[nodiscard]] std::string layout_fault(const Descriptor& descriptor,
                                         Target target) const override;

  [[nodiscard]] Compiled compile(const Descriptor& descriptor, Target target) const override;
  [[nodiscard]] std::string compile_for_store(const Descriptor& descriptor,
                                              Target target) const override;
  [[nodiscard]] std::string code_fault(std::string_view code) const override;
  [[nodiscard]] SharedKernel restore(const Descriptor& descriptor, Target target,
                                     std::string_view code) const override;
  void list(const Descriptor& descriptor, Target target, ListingDepth depth,
            Listing& listing) const override;

  [[nodiscard]] std::int64_t workspace_bytes(const CheckedCall& call) const override;
  [[nodiscard]] Pinned pin(const CheckedCall& call) const override;
  void run(const CheckedCall& call, const Pinned* pinned) const override;
};

/// Those of every op that sweeps along its rows.
extern const KernelSet kCpuSweepKernels;

/// CpuBackend::run, for such an op whose kernel has been chosen.
void run_sweeps(const CheckedCall& call, const Executable& executable);

}  // namespace rowjit::runtime
