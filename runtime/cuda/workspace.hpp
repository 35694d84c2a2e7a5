#pragma once

#include <cstdint>
#include <list>

#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

/// Device memory for a call that brings none, in the order of its stream. A buffer is used again
/// by the same stream at once, and by others once it is idle. A graph allocates its own.
class OwnWorkspace {
 public:
  OwnWorkspace(const Scope& scope, std::int64_t bytes);
  OwnWorkspace(const OwnWorkspace&) = delete;
  OwnWorkspace& operator=(const OwnWorkspace&) = delete;
  ~OwnWorkspace();

  [[nodiscard]] CUdeviceptr start() const { return taken_.front().start; }
  /// After the launches. Without it, the destructor frees the memory behind them.
  void give_back();

 private:
  explicit OwnWorkspace(const Scope& scope) : scope_(scope) {}
  void free_memory();

  const Scope& scope_;
  std::list<Buffer> taken_;  // At most one.
};

}  // namespace rowjit::runtime::cuda
