// The back end for tensors on an NVIDIA GPU. This header and backend.cpp need none of CUDA's.
// run.cpp has the part that needs the driver; a build without CUDA's headers links absent/ in
// its place.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "jit/cuda/plan.hpp"
#include "runtime/cuda/nvrtc/compile.hpp"
#include "runtime/kernels/backend.hpp"

namespace rowjit::runtime::cuda {

class CudaBackend final : public Backend {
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
  void lend(const CheckedCall& call, std::int64_t bytes, const Borrower& use) const override;
};

/// It takes no NVRTC.
jit::cuda::Plan plan_of(const Descriptor& descriptor, Target target, std::string* report = nullptr);
/// From what `compile_for_store` gave. Throws for anything else.
Binary restore_binary(std::string_view code);

/// Such as 13000, or 0 if there is no driver. It does not start CUDA.
int installed_driver_version();

/// rowjit::check.
void check_stream(void* stream);

/// Labelled lines on the driver, NVRTC and each GPU, or on what is missing.
std::vector<std::pair<std::string, std::string>> describe(bool may_load_nvrtc);

}  // namespace rowjit::runtime::cuda
