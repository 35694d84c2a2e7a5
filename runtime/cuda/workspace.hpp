#pragma once

#include <cstdint>
#include <list>

#include "runtime/call/framework.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

/// Device memory for a call that brings none. It is the framework's if that has any to give.
/// Otherwise a graph allocates its own, and any other call takes a buffer from the pool of its CUDA
/// context. The same stream uses that again at once, and others once it is idle.
class BorrowedMemory {
 public:
  /// `framework` may be null.
  BorrowedMemory(const Scope& scope, Framework* framework, std::int64_t bytes);
  BorrowedMemory(const BorrowedMemory&) = delete;
  BorrowedMemory& operator=(const BorrowedMemory&) = delete;
  ~BorrowedMemory();

  /// On a cache line.
  [[nodiscard]] CUdeviceptr start() const { return start_; }
  /// After the launches. It is what the destructor does, but with failures thrown.
  void give_back();

 private:
  const Scope& scope_;
  CUdeviceptr start_ = 0;
  std::list<Buffer> from_pool_;  // At most one.
  bool is_in_graph_ = false;
};

}  // namespace rowjit::runtime::cuda
