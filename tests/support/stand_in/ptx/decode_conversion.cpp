// cvt. One slow function covers every form; the forms that kernels run for each element also have
// a version without branches.
#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/support/stand_in/ptx/floats.hpp"
#include "tests/support/stand_in/ptx/lanewise.hpp"

namespace rowjit::stand_in {
namespace {

using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64, "must hold any 64-bit integer");

struct Format {
  explicit Format(Type type)
      : fraction_bits(type == kF64                ? 52
                      : type == kF32              ? 23
                      : type.kind == Type::kFloat ? 10
                                                  : 7),
        bias((1 << (type.bits - fraction_bits - 2)) - 1),
        sign(uint64_t{1} << (type.bits - 1)),
        infinity(static_cast<uint64_t>(2 * bias + 1) << fraction_bits) {}

  int fraction_bits;
  int bias;
  uint64_t sign;
  uint64_t infinity;
};

Exact value_of(uint64_t bits, Type type, bool ftz) {
  if (type.is_signed()) return static_cast<Exact>(static_cast<int64_t>(type.extend(bits)));
  if (type.is_integer()) return static_cast<Exact>(type.extend(bits));
  const Format format(type);
  const uint64_t magnitude = bits & (format.sign - 1);
  const uint64_t one = uint64_t{1} << format.fraction_bits;
  const int exponent = static_cast<int>(magnitude >> format.fraction_bits);
  Exact value = std::ldexp(static_cast<Exact>(exponent == 0 ? magnitude : magnitude % one + one),
                           std::max(exponent, 1) - format.bias - format.fraction_bits);
  if (magnitude >= format.infinity) value = magnitude == format.infinity ? INFINITY : NAN;
  if (exponent == 0 && ftz && type == kF32) value = 0;
  return (bits & format.sign) != 0 ? -value : value;
}

Exact round_to_whole(Exact value, Rounding rounding) {
  if (rounding == Rounding::zero) return std::trunc(value);
  if (rounding == Rounding::down) return std::floor(value);
  return rounding == Rounding::up ? std::ceil(value) : std::rint(value);
}

uint64_t float_bits(Exact value, Mode mode) {
  const Format format(mode.type);
  if (std::isnan(value)) return format.sign - 1;
  const uint64_t sign = std::signbit(value) ? format.sign : 0;
  if (std::isinf(value)) return sign | (mode.finite ? format.infinity - 1 : format.infinity);
  const int exponent = std::clamp(std::ilogb(value), 1 - format.bias, format.bias + 1);
  const Exact steps =
      std::fabs(round_to_whole(std::ldexp(value, format.fraction_bits - exponent), mode.rounding));
  // A significand that rounds up to 2 carries into the exponent.
  uint64_t magnitude = (static_cast<uint64_t>(exponent + format.bias - 1) << format.fraction_bits) +
                       static_cast<uint64_t>(std::min(steps, Exact{0x1p54}));
  if (magnitude >= format.infinity) {
    const bool away = mode.rounding == Rounding::nearest ||
                      mode.rounding == (sign != 0 ? Rounding::down : Rounding::up);
    magnitude = away && !mode.finite ? format.infinity : format.infinity - 1;
  }
  if (mode.ftz && mode.type == kF32 && magnitude < kLeastNormalBits) magnitude = 0;
  return sign | magnitude;
}

uint64_t convert(uint64_t bits, Mode mode) {
  const Type type = mode.type;
  Exact value = value_of(bits, mode.source, mode.ftz);
  if (mode.to_whole) value = round_to_whole(value, mode.rounding);
  if (!type.is_integer()) {
    if (mode.saturate) value = saturate(value);
    if (mode.relu && value <= 0) value = 0;
    return float_bits(value, mode);
  }
  if (std::isnan(value)) {
    const bool wide = mode.source == kF64 || type.bits == 64;
    return wide ? type.extend(uint64_t{1} << (type.bits - 1)) : 0;
  }
  value = std::clamp(value, -static_cast<Exact>(type.sign()),
                     static_cast<Exact>(type.mask() - type.sign()));
  return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
}

template <uint32_t (*narrow)(uint32_t)>
bool emit_narrowing(Statement& statement, bool pair) {
  if (!pair) return emit_dense(statement, [](uint32_t a) { return narrow(a); });
  return emit_dense(statement, [](uint32_t a, uint32_t b) { return narrow(a) << 16 | narrow(b); });
}

uint32_t extend_word(uint32_t value, Type type) {
  const auto sign = static_cast<uint32_t>(type.sign());
  return ((value & static_cast<uint32_t>(type.mask())) ^ sign) - sign;
}

bool emit_resize(Statement& statement, Mode mode) {
  const auto emit = [&](auto function) { return emit_dense(statement, function, mode); };
  if (mode.type.bits < 64) {
    return emit([](uint32_t a, Mode m) { return extend_word(extend_word(a, m.source), m.type); });
  }
  if (mode.source.bits == 64) return emit([](uint64_t a) { return a; });
  return emit([](uint32_t a, Mode m) { return m.source.extend(a); });
}

bool emit_common_form(Statement& statement, Mode mode) {
  const auto emit = [&](auto function) { return emit_dense(statement, function, mode); };
  const Type to = mode.type;
  const Type from = mode.source;
  if (to.is_integer() && from.is_integer()) return !mode.saturate && emit_resize(statement, mode);
  if (mode.rounding != Rounding::nearest || mode.to_whole || mode.relu || mode.finite) return false;
  if (mode.saturate) {
    return to == kF32 && from == kF32 &&
           emit([](float a, Mode m) { return saturate(flush(a, m)); });
  }
  if (to == kF32) {
    if (from == kF16) return emit([](uint32_t a) { return widen_f16(a); });
    if (from == kBf16 && !mode.ftz) return emit([](uint32_t a) { return a << 16; });
    if (from == kF64)
      return emit([](double a, Mode m) { return settle(static_cast<float>(a), m); });
    return from.is_integer() && with_integer(from, [&]<class T>(T) {
             return emit([](T a) { return static_cast<float>(a); });
           });
  }
  if (from != kF32 || to.is_integer()) return false;
  if (to == kF64) return emit([](float a, Mode m) { return double{flush(a, m)}; });
  if (to.kind == Type::kFloat) return emit_narrowing<nearest_f16>(statement, to.pair);
  return !mode.ftz && emit_narrowing<nearest_bf16>(statement, to.pair);
}

bool emit_any_form(Statement& statement, Mode mode) {
  if (mode.type.pair) {
    const auto both = [](uint32_t a, uint32_t b, Mode m) {
      return static_cast<uint32_t>(convert(a, m) << 16 | convert(b, m));
    };
    return emit_sparse(statement, both, mode);
  }
  return with_word(mode.type, [&]<class To>(To) {
    return with_word(mode.source, [&]<class From>(From) {
      return emit_sparse(
          statement, [](From a, Mode m) { return static_cast<To>(convert(a, m)); }, mode);
    });
  });
}

}  // namespace

bool decode_conversion(Statement& statement) {
  if (!statement.is("cvt")) return false;
  Mode mode{.type = statement.take_type(), .source = statement.take_type()};
  statement.require(mode.type.kind > Type::kBits && mode.source.kind > Type::kBits &&
                        !mode.source.pair && (!mode.type.pair || mode.source == kF32),
                    "type");
  if (const std::optional<int> whole = statement.take_one_of({"rni", "rzi", "rmi", "rpi"})) {
    mode.rounding = static_cast<Rounding>(*whole);
    mode.to_whole = true;
  } else if (!mode.type.is_integer()) {
    mode.rounding = statement.take_rounding().value_or(Rounding::nearest);
  }
  statement.require(mode.to_whole || mode.source.is_integer() || !mode.type.is_integer(),
                    "lack of a rounding mode");
  mode.ftz = statement.take("ftz");
  mode.saturate = statement.take("sat");
  if (!mode.type.is_integer() && mode.type.bits == 16) {
    mode.relu = statement.take("relu");
    mode.finite = statement.take("satfinite");
  }
  if (!emit_common_form(statement, mode)) emit_any_form(statement, mode);
  if (mode.type.bits < 64) statement.extend_if_wide(statement.slot(0), mode.type.is_signed());
  return true;
}

}  // namespace rowjit::stand_in
