// A kernel as the cache holds it. Each back end derives a type from this one.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "cache/lru.hpp"
#include "ir/user/op.hpp"
#include "runtime/kernels/descriptor.hpp"

namespace rowjit::runtime {

struct CompiledKernel {
  Descriptor descriptor;
  std::shared_ptr<const void> op = hold(*descriptor.op);  ///< Its address is in the key.
  std::size_t bytes = 0;                 ///< Of its code. They count toward the cache's limit.
  const std::byte* host_code = nullptr;  ///< Where the code lies, if it runs in this process.
  /// The errno with which the system refused executable memory, or 0. The interpreter then runs.
  int memory_error = 0;
  mutable std::atomic<bool> verified = false;
};

using SharedKernel = std::shared_ptr<const CompiledKernel>;

template <class Kind = CompiledKernel>
std::shared_ptr<const Kind> from_cache(cache::Lru::Value value) {
  return std::static_pointer_cast<const Kind>(
      std::static_pointer_cast<const CompiledKernel>(std::move(value)));
}

}  // namespace rowjit::runtime
