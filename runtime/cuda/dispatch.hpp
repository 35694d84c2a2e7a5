// Calls whose tensors are on a GPU. This header needs none of CUDA's; a build without them links
// runtime/cuda/absent.cpp.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime::cuda {

/// The kernels of a prepared call.
struct Pinned;

/// Without `pinned`, the kernel comes from the dispatcher's cache.
void run(detail::Dispatcher& dispatcher, const Call& call, const Checked& checked, const Exec& exec,
         const Pinned* pinned = nullptr);
std::size_t workspace_bytes(detail::Dispatcher& dispatcher, const Call& call,
                            const Checked& checked, const Exec& exec);
std::shared_ptr<const Pinned> pin(detail::Dispatcher& dispatcher, const Call& call,
                                  const Checked& checked, const Exec& exec);

/// From what `compile_for_store` gave.
cache::Lru::Made make_kernel(const Descriptor& descriptor, int arch, std::string_view code);
/// Such as 13000, or 0 if there is no driver. It does not start CUDA.
int installed_driver_version();

/// rowjit::check.
void check_stream(void* stream);

/// Labelled lines on the driver, NVRTC and each GPU, or on what is missing.
std::vector<std::pair<std::string, std::string>> describe(bool may_load_nvrtc);

}  // namespace rowjit::runtime::cuda
