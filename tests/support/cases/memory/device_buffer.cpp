#include "tests/support/cases/memory/device_buffer.hpp"

#include <algorithm>

#include "runtime/cuda/tooling.hpp"

namespace rowjit::cases {
namespace {

constexpr std::size_t kWidestAccess = 16;
constexpr std::size_t kPadding = 256;

/// The stand-in's account of a fault says more than the error that it causes.
template <class Action>
void with_diagnostic(Action action) {
  try {
    action();
  } catch (const Error&) {
    throw_if_diagnosed();
    throw;
  }
  throw_if_diagnosed();
}

}  // namespace

std::vector<std::byte> download(Device device, std::span<const std::byte> from) {
  std::vector<std::byte> copy(from.size());
  if (from.empty()) return copy;
  with_diagnostic(
      [&] { runtime::gpu_download(device.index, copy.data(), from.data(), from.size()); });
  return copy;
}

void upload(Device device, std::span<const std::byte> from, std::byte* to) {
  if (from.empty()) return;
  with_diagnostic([&] { runtime::gpu_upload(device.index, to, from.data(), from.size()); });
}

DeviceBuffer::DeviceBuffer(std::size_t size, Edge edge, std::size_t margin, Device device)
    : device_(device) {
  const std::size_t padding = stand_in_control() == nullptr ? kPadding : 0;
  const std::size_t before =
      edge == Edge::start ? margin : padding + ((0 - size - margin) % kWidestAccess);
  const std::size_t after = edge == Edge::start ? padding : margin;
  const std::size_t total = std::max<std::size_t>(before + size + after, 1);
  memory_ = runtime::gpu_allocate(device.index, total);
  accessible_ = {static_cast<std::byte*>(memory_.get()), total};
  bytes_ = accessible_.subspan(before, size);
  upload(device, std::vector(total, kPoison), accessible_.data());
}

bool DeviceBuffer::surroundings_intact() const {
  const auto before = static_cast<std::size_t>(bytes_.data() - accessible_.data());
  return is_poison(download(device_, accessible_.first(before))) &&
         is_poison(download(device_, accessible_.subspan(before + bytes_.size())));
}

}  // namespace rowjit::cases
