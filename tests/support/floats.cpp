#include "tests/support/floats.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace rowjit::test {
namespace {

struct Format {
  int fraction_bits;
  int min_exponent;
  int max_exponent;
};

constexpr Format kF16 = {.fraction_bits = 10, .min_exponent = -14, .max_exponent = 15};
constexpr Format kBf16 = {.fraction_bits = 7, .min_exponent = -126, .max_exponent = 127};
constexpr Format kF32 = {.fraction_bits = 23, .min_exponent = -126, .max_exponent = 127};

constexpr int kSign16 = 0x8000;

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

int exponent_of(double magnitude, const Format& format) {
  const int exponent = static_cast<int>(std::bit_cast<std::uint64_t>(magnitude) >> 52) - 1023;
  return std::max(exponent, format.min_exponent);
}

[[gnu::always_inline]] inline double round_magnitude(double magnitude, const Format& format) {
  const double limit = power_of_two(format.max_exponent + 1);
  if (magnitude >= limit) return kInfinity;
  // The last place of the sum is the last place of the format, so the addition does the rounding.
  const double shifter = power_of_two(exponent_of(magnitude, format) - format.fraction_bits + 52);
  const double rounded = (magnitude + shifter) - shifter;
  return rounded < limit ? rounded : kInfinity;
}

int infinity_bits(const Format& format) {
  return (2 * format.max_exponent + 1) << format.fraction_bits;
}

std::uint16_t encode(double value, const Format& format) {
  if (std::isnan(value)) return kSign16 - 1;
  const double magnitude = round_magnitude(std::abs(value), format);
  int bits = infinity_bits(format);
  if (magnitude != kInfinity) {
    const int exponent = exponent_of(magnitude, format);
    // The leading one of a normal number carries into the exponent field.
    bits = ((exponent - format.min_exponent) << format.fraction_bits) +
           static_cast<int>(magnitude * power_of_two(format.fraction_bits - exponent));
  }
  return static_cast<std::uint16_t>(std::signbit(value) ? bits | kSign16 : bits);
}

[[gnu::always_inline]] inline double decode(std::uint16_t word, const Format& format) {
  const int bits = word & (kSign16 - 1);
  if (bits > infinity_bits(format)) return kNan;
  const int steps = std::max((bits >> format.fraction_bits) - 1, 0);
  const int significand = bits - (steps << format.fraction_bits);
  const double magnitude =
      bits == infinity_bits(format)
          ? kInfinity
          : significand * power_of_two(format.min_exponent + steps - format.fraction_bits);
  return (word & kSign16) != 0 ? -magnitude : magnitude;
}

const Format& format_of(DType dtype) {
  if (dtype == DType::f32) return kF32;
  return dtype == DType::f16 ? kF16 : kBf16;
}

template <class Word>
Word read(const std::byte* address) {
  Word word;
  std::memcpy(&word, address, sizeof word);
  return word;
}

template <class Word>
void write(std::byte* address, Word word) {
  std::memcpy(address, &word, sizeof word);
}

}  // namespace

const char* name_of(DType dtype) {
  if (dtype == DType::i32) return "i32";
  if (dtype == DType::i64) return "i64";
  if (dtype == DType::f64) return "f64";
  if (dtype == DType::f32) return "f32";
  return dtype == DType::f16 ? "f16" : "bf16";
}

double round_to(DType dtype, double value) {
  if (dtype == DType::f64 || std::isnan(value)) return value;
  return std::copysign(round_magnitude(std::abs(value), format_of(dtype)), value);
}

double load(DType dtype, const std::byte* address) {
  if (dtype == DType::f64) return read<double>(address);
  if (dtype == DType::f32) return read<float>(address);
  if (dtype == DType::boolean) return read<std::uint8_t>(address);
  return decode(read<std::uint16_t>(address), format_of(dtype));
}

void store(DType dtype, std::byte* address, double value) {
  if (dtype == DType::f64) {
    write(address, value);
  } else if (dtype == DType::f32) {
    write(address, static_cast<float>(value));
  } else if (dtype == DType::boolean) {
    write(address, static_cast<std::uint8_t>(value));
  } else {
    write(address, encode(value, format_of(dtype)));
  }
}

bool same_bits(double a, double b) {
  return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

bool same_bits(std::span<const double> a, std::span<const double> b) {
  return std::ranges::equal(a, b, [](double p, double q) { return same_bits(p, q); });
}

}  // namespace rowjit::test
