#include "runtime/kernels/compare.hpp"

#include <cmath>
#include <cstring>

#include "base/elements.hpp"

namespace rowjit::runtime {
namespace {

const std::byte* element_at(const Tensor& tensor, std::int64_t offset) {
  return static_cast<const std::byte*>(tensor.data()) + offset;
}

double root_mean_square(const Tensor& tensor) {
  double sum = 0, count = 0;
  for_each_element(tensor, [&](std::int64_t, std::int64_t offset) {
    const double value = load_element(tensor.dtype(), element_at(tensor, offset));
    if (std::isfinite(value)) sum += value * value, ++count;
  });
  return std::sqrt(sum / std::max(count, 1.0));
}

}  // namespace

Difference compare(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  const DType dtype = expected.dtype();
  const double typical = tolerance.typical ? *tolerance.typical : root_mean_square(expected);
  Difference worst;
  for_each_element(expected, [&](std::int64_t number, std::int64_t offset) {
    const std::byte *const one = element_at(actual, offset), *other = element_at(expected, offset);
    if (worst.is_wrong() || std::memcmp(one, other, size_of(dtype)) == 0) return;
    Difference found = {HUGE_VAL, number, load_element(dtype, one), load_element(dtype, other)};
    if (is_float(dtype) && std::isfinite(found.expected)) {
      const double arithmetic = tolerance.relative * std::max(std::abs(found.expected), typical);
      const double rounding = tolerance.rounding(dtype, found.expected);
      const double excess = std::abs(found.actual - found.expected) - rounding;
      if (excess <= 0) return;
      if (!std::isnan(excess)) found.of_tolerance = excess / arithmetic;
      found.allowed = arithmetic + rounding;
    }
    if (found.is_wrong() && tolerance.is_right &&
        tolerance.is_right(found.actual, found.expected, offset)) {
      return;
    }
    if (found.of_tolerance > worst.of_tolerance) worst = found;
  });
  return worst;
}

}  // namespace rowjit::runtime
