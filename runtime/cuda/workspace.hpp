#pragma once

#include <cstdint>
#include <list>

#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

/// Device memory for a call that brings none. A buffer is kept until its CUDA context ends: freeing
/// it would wait for the device. The same stream uses it again at once, and others once it is idle.
/// A graph, or a call that needs a great deal, allocates in the order of the stream instead.
class LibraryWorkspace {
 public:
  LibraryWorkspace(const Scope& scope, std::int64_t bytes);
  LibraryWorkspace(const LibraryWorkspace&) = delete;
  LibraryWorkspace& operator=(const LibraryWorkspace&) = delete;
  ~LibraryWorkspace();

  [[nodiscard]] CUdeviceptr start() const {
    return kept_.empty() ? transient_ : kept_.front().start;
  }
  /// After the launches. It is what the destructor does, but with failures thrown.
  void give_back();

 private:
  const Scope& scope_;
  std::list<Buffer> kept_;  // At most one.
  CUdeviceptr transient_ = 0;
};

}  // namespace rowjit::runtime::cuda
