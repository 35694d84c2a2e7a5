#include "tests/support/cases/floats.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace rowjit::cases {

void round_all(DType dtype, std::span<double> values) {
  std::array<std::byte, 1024 * sizeof(double)> stored;
  for (std::size_t first = 0; first < values.size(); first += 1024) {
    const auto some = values.subspan(first, std::min<std::size_t>(1024, values.size() - first));
    store_run(dtype, stored.data(), 1, some);
    load_run(dtype, stored.data(), 1, some);
  }
}

bool same_bits(double a, double b) {
  return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

bool same_bits(std::span<const double> a, std::span<const double> b) {
  return std::ranges::equal(a, b, [](double p, double q) { return same_bits(p, q); });
}

}  // namespace rowjit::cases
