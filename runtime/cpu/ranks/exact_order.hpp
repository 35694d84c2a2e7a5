// The key of an f64 is that of the nearest f32, so elements that differ may have the same one. This
// orders those.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace rowjit::runtime::ranking {

struct ExactOrder {
  const std::byte* row;
  std::int64_t step;
  bool least;

  /// Whether the element in column `a` comes ahead of that in column `b`.
  bool operator()(std::int64_t a, std::int64_t b) const {
    const double first = at(least ? b : a), second = at(least ? a : b);
    if (first < second) return false;
    if (first > second) return true;
    return std::isnan(first) == std::isnan(second) ? a < b : std::isnan(first);
  }

  /// Whether `k` columns, `pitch` apart, are the best of `cols`, given that their keys say so. Most
  /// elements that share a key are equal, and this shows that with no branch to mispredict.
  [[nodiscard]] bool confirms(const std::int32_t* chosen, std::int64_t pitch, std::int64_t k,
                              std::int64_t cols) const {
    const double sign = least ? -1 : 1, last = sign * at(chosen[(k - 1) * pitch]);
    std::int64_t faults = 0;
    double before = sign * at(chosen[0]);
    for (std::int64_t rank = 0; rank < k; ++rank) {
      const double value = sign * at(chosen[rank * pitch]);
      if (value > before) return false;
      faults -= static_cast<int>(value > last);
      before = value;
    }
    for (std::int64_t column = 0; column < cols; ++column)
      faults += static_cast<int>(sign * at(column) > last);
    return faults == 0;
  }

  [[nodiscard]] double at(std::int64_t column) const {
    double value = 0;
    std::memcpy(&value, row + column * step, sizeof value);
    return value;
  }
};

}  // namespace rowjit::runtime::ranking
