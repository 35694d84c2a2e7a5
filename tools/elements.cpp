#include "elements.hpp"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace tools {
namespace {

using rowjit::DType;

template <class T>
T load(const std::byte* from) {
  T value = {};
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
void store(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof(T));
}

double widen_f16(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double value =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) value = fraction == 0 ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
  return bits & 0x8000 ? -value : value;
}

std::uint16_t truncate_to_f16(float value) {
  constexpr std::uint32_t kBiasDifference = (127 - 15) << 23;
  const std::uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::abs(value) < 0x1p-14f) return sign;
  return sign | (std::bit_cast<std::uint32_t>(std::abs(value)) - kBiasDifference) >> 13;
}

}  // namespace

bool is_integer(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

std::int64_t load_integer(DType dtype, const std::byte* from) {
  if (dtype == DType::boolean) return load<std::uint8_t>(from);
  return dtype == DType::i32 ? load<std::int32_t>(from) : load<std::int64_t>(from);
}

void store_integer(DType dtype, std::int64_t value, std::byte* to) {
  if (dtype == DType::boolean) return store(value != 0, to);
  if (dtype == DType::i32) return store(static_cast<std::int32_t>(value), to);
  store(value, to);
}

double load_element(DType dtype, const std::byte* from) {
  if (dtype == DType::f32) return load<float>(from);
  if (dtype == DType::f64) return load<double>(from);
  const auto bits = load<std::uint16_t>(from);
  return dtype == DType::f16 ? widen_f16(bits) : std::bit_cast<float>(std::uint32_t{bits} << 16);
}

void store_truncated(DType dtype, float value, std::byte* to) {
  if (dtype == DType::f32) return store(value, to);
  if (dtype == DType::f64) return store<double>(value, to);
  if (dtype == DType::f16) return store(truncate_to_f16(value), to);
  store<std::uint16_t>(std::bit_cast<std::uint32_t>(value) >> 16, to);
}

}  // namespace tools
