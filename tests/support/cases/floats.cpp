#include "tests/support/cases/floats.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace rowjit::cases {

double load(DType dtype, const std::byte* address) { return load_element(dtype, address); }

void store(DType dtype, std::byte* address, double value) {
  // Any byte but 0 is true, and tests try others than 1.
  if (dtype == DType::boolean) return store_integer(dtype, address, to_integer(value));
  store_element(dtype, address, value);
}

bool same_bits(double a, double b) {
  return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

bool same_bits(std::span<const double> a, std::span<const double> b) {
  return std::ranges::equal(a, b, [](double p, double q) { return same_bits(p, q); });
}

}  // namespace rowjit::cases
