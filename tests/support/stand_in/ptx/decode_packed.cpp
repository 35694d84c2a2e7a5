// Arithmetic on pairs of f16 or bf16. Subnormals count.
#include <bit>
#include <cmath>

#include "tests/support/stand_in/ptx/floats.hpp"
#include "tests/support/stand_in/ptx/lanewise.hpp"

namespace rowjit::stand_in {
namespace {

constexpr uint32_t kHalfNan = 0x7fff;

template <bool brain>
float half_of(uint32_t pair, int shift) {
  const uint32_t bits = pair >> shift & 0xffff;
  return std::bit_cast<float>(brain ? bits << 16 : widen_f16(bits));
}

/// An inexact result is made odd, so that it can be rounded again.
uint32_t fma_to_odd(double a, double b, double c) {
  const double product = a * b, sum = product + c, share = sum - product;
  const auto nearest = static_cast<float>(sum);
  const double error = (sum - nearest) + ((product - (sum - share)) + (c - share));
  const auto bits = std::bit_cast<uint32_t>(nearest);
  if (!std::isfinite(nearest) || error == 0) return bits;
  return (bits - (std::signbit(error) != std::signbit(nearest) ? 1 : 0)) | 1;
}

template <bool brain>
uint32_t packed_fma(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t pair = 0;
  for (const int shift : {0, 16}) {
    const uint32_t bits =
        fma_to_odd(half_of<brain>(a, shift), half_of<brain>(b, shift), half_of<brain>(c, shift));
    pair |= (brain ? nearest_bf16(bits) : nearest_f16(bits)) << shift;
  }
  return pair;
}

/// A NaN is ignored unless .NaN was given, and -0 is less than +0.
template <bool brain, bool greatest>
uint32_t packed_extreme(uint32_t a, uint32_t b, Mode mode) {
  uint32_t pair = 0;
  for (const int shift : {0, 16}) {
    const float x = half_of<brain>(a, shift), y = half_of<brain>(b, shift);
    uint32_t chosen = std::isnan(y) || (greatest ? x > y : x < y) ? a : b;
    if (x == y) chosen = greatest ? a & b : a | b;
    const bool is_nan = mode.choice != 0 ? std::isunordered(x, y) : std::isnan(x) && std::isnan(y);
    pair |= (is_nan ? kHalfNan : chosen >> shift & 0xffff) << shift;
  }
  return pair;
}

template <bool brain>
bool decode_pairs(Statement& statement) {
  if (statement.is("fma")) {
    statement.require_one_of({"rn"});
    return emit_dense(
        statement, [](uint32_t a, uint32_t b, uint32_t c) { return packed_fma<brain>(a, b, c); });
  }
  if (!statement.is("min") && !statement.is("max")) return false;
  Mode mode;
  mode.choice = statement.take("NaN");
  if (statement.is("min")) {
    return emit_dense(
        statement,
        [](uint32_t a, uint32_t b, Mode m) { return packed_extreme<brain, false>(a, b, m); }, mode);
  }
  return emit_dense(
      statement,
      [](uint32_t a, uint32_t b, Mode m) { return packed_extreme<brain, true>(a, b, m); }, mode);
}

}  // namespace

bool decode_packed(Statement& statement, Type type) {
  return type.kind == Type::kBrainFloat ? decode_pairs<true>(statement)
                                        : decode_pairs<false>(statement);
}

}  // namespace rowjit::stand_in
