#pragma once

#include <cstddef>
#include <cstdint>

namespace rowjit::runtime {

/// A library such as PyTorch, whose arrays a call on a GPU is made on. It knows which device they
/// are on, so the call does not ask the driver.
class Framework {
 public:
  /// Memory on the call's device, from the framework's allocator. What the call queues on its
  /// stream may use it. Null if the framework has no allocator to offer.
  virtual std::byte* allocate(std::int64_t bytes) = 0;
  /// Whether what it allocates during a capture goes to nobody else while the graph lives.
  [[nodiscard]] virtual bool serves_graphs() const { return true; }

 protected:
  ~Framework() = default;
};

}  // namespace rowjit::runtime
