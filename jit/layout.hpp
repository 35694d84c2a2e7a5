// What a kernel is specialized for on any target: a layout, and a range of row lengths.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

namespace rowjit::jit {

/// How a kernel meets memory. On the CPU, any other arrangement is packed into the first.
enum class Layout : std::uint8_t {
  contiguous,  ///< The elements of a row are neighbours.
  strided,     ///< The same columns of neighbouring rows are neighbours.
  split,       ///< Contiguous, and several threads share each row. Only for the CPU.
  general,     ///< Any strides. On the CPU, only for the rows of keys.
};

inline constexpr std::array kLayouts = {Layout::contiguous, Layout::strided, Layout::split,
                                        Layout::general};

inline constexpr std::int64_t kAnyLength = std::numeric_limits<std::int64_t>::max();

/// The row lengths that one kernel serves. An exact kernel has min == max.
struct SizeClass {
  std::int64_t min = 1;
  std::int64_t max = kAnyLength;

  [[nodiscard]] bool exact() const { return min == max; }
  friend bool operator==(const SizeClass&, const SizeClass&) = default;
};

}  // namespace rowjit::jit
