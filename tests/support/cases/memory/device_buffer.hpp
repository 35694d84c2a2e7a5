#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "tests/support/cases/memory/device.hpp"
#include "tests/support/cases/memory/guarded_buffer.hpp"

namespace rowjit::cases {

/// These wait for the device, and throw if a kernel has faulted.
std::vector<std::byte> download(Device device, std::span<const std::byte> from);
void upload(Device device, std::span<const std::byte> from, std::byte* to);

/// A GuardedBuffer on a GPU, with the same alignment within 16 bytes.
///
/// The stand-in faults outside an allocation, so there it has no more padding than its alignment
/// needs. A real GPU has no such guard, so there poison lies at the end that is not `edge`.
class DeviceBuffer {
 public:
  explicit DeviceBuffer(std::size_t size, Edge edge = Edge::end, std::size_t margin = 0,
                        Device device = current_device());

  /// Addresses on the device.
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  [[nodiscard]] bool surroundings_intact() const;

 private:
  Device device_;
  std::shared_ptr<void> memory_;
  std::span<std::byte> accessible_;
  std::span<std::byte> bytes_;
};

}  // namespace rowjit::cases
