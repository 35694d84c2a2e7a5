#include "base/elements.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/vectorized.hpp"

namespace rowjit {
namespace {

template <class T>
T read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

/// A 16-bit IEEE format.
template <DType kDType>
struct Half {
  static constexpr int kFraction = info(kDType).fraction_bits;
  static constexpr int kTopExponent = (1 << (15 - kFraction)) - 1;
  static constexpr int kBias = kTopExponent / 2;
  static constexpr int kInfinity = kTopExponent << kFraction;

  static double widen(std::uint16_t bits) {
    const int exponent = (bits >> kFraction) & kTopExponent;
    const int fraction = bits & ((1 << kFraction) - 1);
    double magnitude = (fraction + (exponent > 0 ? 1 << kFraction : 0)) *
                       power_of_two(std::max(exponent, 1) - kBias - kFraction);
    if (exponent == kTopExponent) {
      magnitude = fraction == 0 ? std::numeric_limits<double>::infinity()
                                : std::numeric_limits<double>::quiet_NaN();
    }
    return std::copysign(magnitude, bits >> 15 == 0 ? 1.0 : -1.0);
  }

  static std::uint16_t narrow(double value) {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    const double magnitude = std::abs(value);
    if (std::isnan(value)) return sign | kInfinity | 1 << (kFraction - 1);
    if (magnitude >= power_of_two(kBias + 1)) return sign | kInfinity;
    const int exponent =
        std::max(static_cast<int>(std::bit_cast<std::uint64_t>(magnitude) >> 52) - 1023, 1 - kBias);
    // Adding 2^52 rounds to an integer. A carry out of the fraction raises the exponent.
    const double units = (magnitude * power_of_two(kFraction - exponent) + 0x1p52) - 0x1p52;
    return sign | (((exponent + kBias - 1) << kFraction) + static_cast<int>(units));
  }
};

/// For an integer whose limits an f64 holds.
template <class Integer>
constexpr auto kClamped = [](double value) {
  using Limits = std::numeric_limits<Integer>;
  const double raised = value < Limits::min() ? Limits::min() : value;
  const double lowered = raised > Limits::max() ? Limits::max() : raised;
  return static_cast<Integer>(std::isnan(value) ? 0 : lowered);
};

std::uint64_t to_u64(double value) {
  if (value >= 0x1p64) return std::numeric_limits<std::uint64_t>::max();
  return value > 0 ? static_cast<std::uint64_t>(value) : 0;
}

/// For the next run but one. Runs are short and far apart in time, so the processor will not.
void prefetch_after(const std::byte* run, std::size_t bytes) {
  const auto later = reinterpret_cast<std::uintptr_t>(run) + 2 * bytes;
  for (std::size_t line = 0; line + 64 <= bytes; line += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(later + line), 0, 2);
}

/// Calls use(widen, narrow) with a dtype's conversions from and to its bits.
template <class Use>
auto with_conversions(DType dtype, Use use) {
  const auto widen = [](auto bits) { return static_cast<double>(bits); };
  switch (dtype) {
    case DType::f32:
      return use(widen, [](double value) { return static_cast<float>(value); });
    case DType::f16:
      return use(Half<DType::f16>::widen, Half<DType::f16>::narrow);
    case DType::bf16:
      return use(Half<DType::bf16>::widen, Half<DType::bf16>::narrow);
    case DType::i8:
      return use(widen, kClamped<std::int8_t>);
    case DType::u8:
      return use(widen, kClamped<std::uint8_t>);
    case DType::i16:
      return use(widen, kClamped<std::int16_t>);
    case DType::u16:
      return use(widen, kClamped<std::uint16_t>);
    case DType::i32:
      return use(widen, kClamped<std::int32_t>);
    case DType::u32:
      return use(widen, kClamped<std::uint32_t>);
    case DType::i64:
      return use(widen, [](double value) { return to_integer(value); });
    case DType::u64:
      return use(widen, [](double value) { return to_u64(value); });
    case DType::boolean:
      return use(widen, [](double value) { return static_cast<std::uint8_t>(value != 0); });
    case DType::f64:
      break;
  }
  return use(widen, widen);
}

}  // namespace

double load_element(DType dtype, const std::byte* from) {
  return with_conversions(
      dtype, [&](auto widen, auto narrow) { return widen(read<decltype(narrow(0.0))>(from)); });
}

void store_element(DType dtype, std::byte* to, double value) {
  with_conversions(dtype, [&](auto, auto narrow) { write(to, narrow(value)); });
}

void load_elements(DType dtype, const std::byte* from, std::span<const std::int64_t> offsets,
                   double* values) {
  with_conversions(dtype, [&](auto widen, auto narrow) {
    using Bits = decltype(narrow(0.0));
    for (const std::int64_t at : offsets)
      *values++ = at == kNoElement ? 0 : widen(read<Bits>(from + at * std::int64_t{sizeof(Bits)}));
  });
}

void load_run(DType dtype, const std::byte* from, std::int64_t step, std::span<double> values) {
  with_conversions(dtype, [&](auto widen, auto narrow) {
    using Bits = decltype(narrow(0.0));
    const auto load = [from, values, widen](std::int64_t bytes) {
      for (std::int64_t i = 0; i < std::ssize(values); ++i)
        values[i] = widen(read<Bits>(from + i * bytes));
    };
    if (step == 0) return std::ranges::fill(values, widen(read<Bits>(from))), void();
    if (step != 1) return load(step * std::int64_t{sizeof(Bits)});
    prefetch_after(from, values.size() * sizeof(Bits));
    vectorized([load] { load(sizeof(Bits)); });
  });
}

void store_run(DType dtype, std::byte* to, std::int64_t step, std::span<const double> values) {
  with_conversions(dtype, [&](auto, auto narrow) {
    constexpr std::int64_t kSize = sizeof narrow(0.0);
    const auto store = [to, values, narrow](std::int64_t bytes) {
      for (std::int64_t i = 0; i < std::ssize(values); ++i)
        write(to + i * bytes, narrow(values[i]));
    };
    if (step != 1) return store(step * kSize);
    prefetch_after(to, values.size() * kSize);
    vectorized([store] { store(kSize); });
  });
}

double round_to(DType dtype, double value) {
  return with_conversions(dtype, [&](auto widen, auto narrow) { return widen(narrow(value)); });
}

std::int64_t to_integer(double value) {
  if (value >= 0x1p63) return std::numeric_limits<std::int64_t>::max();
  return std::isnan(value) ? 0 : static_cast<std::int64_t>(std::max(value, -0x1p63));
}

std::int64_t load_integer(DType dtype, const std::byte* from) {
  return with_conversions(dtype, [&](auto, auto narrow) {
    return static_cast<std::int64_t>(read<decltype(narrow(0.0))>(from));
  });
}

void store_integer(DType dtype, std::byte* to, std::int64_t value) {
  with_conversions(
      dtype, [&](auto, auto narrow) { write(to, static_cast<decltype(narrow(0.0))>(value)); });
}

}  // namespace rowjit
