#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace rowjit::cases {

/// The end of a buffer that touches an inaccessible page. Most sizes cannot touch one at both.
enum class Edge : std::uint8_t { start, end };

/// Every byte of a new buffer. It is a NaN in each float type, so a stray read spoils a result.
inline constexpr std::byte kPoison{0xff};

bool is_poison(std::span<const std::byte> bytes);

/// Poisoned memory between two inaccessible pages.
class GuardedBuffer {
 public:
  /// `margin` bytes lie between the buffer and the guard page at `edge`.
  explicit GuardedBuffer(std::size_t size, Edge edge = Edge::end, std::size_t margin = 0);
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  /// Whether the accessible bytes on either side of the buffer are still poison.
  [[nodiscard]] bool surroundings_intact() const;

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> accessible_;
  std::span<std::byte> bytes_;
};

}  // namespace rowjit::cases
