// Config::verify: a kernel's first call is run on copies first, beside the interpreter.
#pragma once

#include <functional>
#include <memory>

#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime {

/// How to reach a GPU's memory.
struct DeviceMemory {
  /// After the work that is queued.
  std::function<void(void* host, const void* device, std::size_t bytes)> fetch;
  std::function<std::shared_ptr<void>(const void* host, std::size_t bytes)> place;
};

inline bool needs_verifying(const detail::Dispatcher& dispatcher, const CompiledKernel& kernel) {
  return dispatcher.config().verify && !kernel.verified.load(std::memory_order_relaxed);
}

/// `run_kernel` runs it on the call that it is given. Throws ErrorCode::wrong_kernel if the results
/// differ. A call with bad data proves nothing, and leaves it to the next.
void verify(const detail::Dispatcher& dispatcher, const CompiledKernel& kernel, const Call& call,
            const Checked& checked,
            const std::function<void(const Call&, const Checked&)>& run_kernel,
            const DeviceMemory* device = nullptr);

}  // namespace rowjit::runtime
