// f32 and f64 arithmetic, on the host's. A launch starts from the default floating-point mode.
#include <cfenv>
#include <cmath>

#include "tests/support/stand_in/ptx/floats.hpp"
#include "tests/support/stand_in/ptx/lanewise.hpp"

namespace rowjit::stand_in {
namespace {

/// The compiler cannot move arithmetic across a call through a pointer.
void with_rounding(Registers registers, const Instruction& instruction, Mask mask) {
  constexpr int kHostModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kHostModes[static_cast<int>(instruction.mode.rounding)]);
  instruction.rounded(registers, instruction, mask);
  std::fesetround(FE_TONEAREST);
}

struct Saturate {
  float operator()(float a) const { return saturate(a); }
};

template <class T>
bool decode_rounded_operation(Statement& statement, Mode mode) {
  const auto emit = [&](auto function) { return emit_dense(statement, function, mode); };
  if (statement.is("add")) {
    return emit([](T a, T b, Mode m) { return settle(flush(a, m) + flush(b, m), m); });
  }
  if (statement.is("sub")) {
    return emit([](T a, T b, Mode m) { return settle(flush(a, m) - flush(b, m), m); });
  }
  if (statement.is("mul")) {
    return emit([](T a, T b, Mode m) { return settle(flush(a, m) * flush(b, m), m); });
  }
  if (statement.is("fma") || statement.is("mad")) {
    return emit([](T a, T b, T c, Mode m) {
      return settle(std::fma(flush(a, m), flush(b, m), flush(c, m)), m);
    });
  }
  if (statement.is("div")) {
    return emit([](T a, T b, Mode m) { return settle(flush(a, m) / flush(b, m), m); });
  }
  if (statement.is("rcp")) return emit([](T a, Mode m) { return settle(1 / flush(a, m), m); });
  if (statement.is("sqrt")) {
    return emit([](T a, Mode m) { return settle(std::sqrt(flush(a, m)), m); });
  }
  return false;
}

template <class T>
bool decode_rounded(Statement& statement, Mode mode) {
  const bool is_basic = statement.is("add") || statement.is("sub") || statement.is("mul");
  const std::optional<Rounding> rounding = statement.take_rounding();
  mode.rounding = rounding.value_or(Rounding::nearest);
  if (!decode_rounded_operation<T>(statement, mode)) return false;
  statement.require(is_basic || rounding.has_value(), "lack of a rounding mode");
  if (mode.rounding != Rounding::nearest) {
    Instruction& instruction = statement.builder().kernel().code.back();
    instruction.rounded = std::exchange(instruction.run, with_rounding);
  }
  const bool saturates = is_basic || statement.is("fma") || statement.is("mad");
  if (std::is_same_v<T, float> && saturates && statement.take("sat")) {
    statement.emit(Lanewise<Saturate>::run<true>, statement.slot(0), {statement.slot(0)});
  }
  return true;
}

/// A NaN is ignored unless .NaN was given, and -0 is less than +0.
template <class T, bool greatest>
T extreme(T a, T b, Mode mode) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const auto a_bits = std::bit_cast<Bits>(a);
  const auto b_bits = std::bit_cast<Bits>(b);
  const T if_equal = std::bit_cast<T>(greatest ? a_bits & b_bits : a_bits | b_bits);
  const T ordered = a == b ? if_equal : ((a > b) == greatest ? a : b);
  const T unordered = mode.choice != 0 ? a + b : (std::isnan(a) ? b : a);
  return std::isunordered(a, b) ? unordered : ordered;
}

template <class T>
bool decode_exact(Statement& statement, Mode mode) {
  const auto emit = [&](auto function) { return emit_dense(statement, function, mode); };
  if (statement.is("neg")) return emit([](T a, Mode m) { return settle(-a, m); });
  if (statement.is("abs")) return emit([](T a, Mode m) { return settle(std::fabs(a), m); });
  if (statement.is("copysign")) return emit([](T a, T b) { return std::copysign(b, a); });
  if (statement.is("min") || statement.is("max")) {
    mode.choice = std::is_same_v<T, float> && statement.take("NaN");
    if (statement.is("min")) {
      return emit([](T a, T b, Mode m) { return settle(extreme<T, false>(a, b, m), m); });
    }
    return emit([](T a, T b, Mode m) { return settle(extreme<T, true>(a, b, m), m); });
  }
  return decode_rounded<T>(statement, mode);
}

// An approximate instruction errs here by as much as the manual allows, and by an amount that
// depends only on its operands. Zeros, infinities and NaNs are exact, as in the manual's tables.

uint32_t scramble(float value) { return std::bit_cast<uint32_t>(value) * 0x9e3779b1U; }

float off_by_ulps(double exact, uint32_t ulps, uint32_t noise) {
  const auto nearest = static_cast<float>(exact);
  const uint32_t step = ((noise >> 16) * (2 * ulps + 1) >> 16) - ulps;
  const auto moved = std::bit_cast<float>(std::bit_cast<uint32_t>(nearest) + step);
  return std::isnormal(nearest) && std::isnormal(moved) ? moved : nearest;
}

/// Within `bound` of `exact` after rounding.
float off_by(double exact, double bound, uint32_t noise) {
  const auto nearest = static_cast<float>(exact);
  if (!std::isnormal(nearest)) return nearest;
  const auto moved = static_cast<float>(exact + bound * static_cast<int32_t>(noise) * 0x1p-31);
  return std::isnormal(moved) && std::fabs(moved - exact) <= bound ? moved : nearest;
}

float approximate_ex2(float a) {
  return a == 0 ? 1 : off_by_ulps(std::exp2(double{a}), 2, scramble(a));
}
float approximate_lg2(float a) {
  const double exact = std::log2(double{a});
  return off_by(exact, 0x1p-22 * (a > 0.5F && a < 2 ? 1 : std::fabs(exact)), scramble(a));
}
float approximate_rcp(float a) {
  const double exact = 1 / double{a};
  return off_by(exact, std::ldexp(0x1p-23, std::isnormal(exact) ? std::ilogb(exact) : 0),
                scramble(a));
}
float approximate_sqrt(float a) {
  const double exact = std::sqrt(double{a});
  return off_by(exact, 0x1p-23 * exact, scramble(a));
}
float approximate_rsqrt(float a) {
  const double exact = 1 / std::sqrt(double{a});
  return off_by(exact, std::exp2(-22.9) * exact, scramble(a));
}
float approximate_tanh(float a) {
  const double exact = std::tanh(double{a});
  return off_by(exact, std::isinf(a) ? 0 : 0x1p-11 * std::fabs(exact), scramble(a));
}

template <float (*function)(float)>
bool emit_approximation(Statement& statement, Mode mode) {
  return emit_sparse(
      statement, [](float a, Mode m) { return settle(function(flush(a, m)), m); }, mode);
}

bool decode_approximate_division(Statement& statement, Mode mode, bool full_range) {
  mode.choice = full_range;
  const auto divide = [](float a, float b, Mode m) {
    // div.approx multiplies by a reciprocal, which is flushed beyond 2^126.
    const bool vanishes = m.choice == 0 && std::fabs(b) > 0x1p126F;
    const double exact = vanishes ? a * std::copysign(0.0, b) : double{flush(a, m)} / flush(b, m);
    return settle(off_by_ulps(exact, 2, scramble(a) ^ scramble(b) << 1), m);
  };
  return emit_sparse(statement, divide, mode);
}

bool decode_approximate(Statement& statement, Mode mode) {
  if (statement.is("ex2")) return emit_approximation<approximate_ex2>(statement, mode);
  if (statement.is("lg2")) return emit_approximation<approximate_lg2>(statement, mode);
  if (statement.is("rcp")) return emit_approximation<approximate_rcp>(statement, mode);
  if (statement.is("sqrt")) return emit_approximation<approximate_sqrt>(statement, mode);
  if (statement.is("rsqrt")) return emit_approximation<approximate_rsqrt>(statement, mode);
  if (statement.is("tanh")) return emit_approximation<approximate_tanh>(statement, mode);
  return statement.is("div") && decode_approximate_division(statement, mode, false);
}

/// rcp.approx.ftz.f64 works on the upper 32 bits alone, and clears the lower ones.
uint64_t gross_reciprocal(uint64_t bits) {
  constexpr uint64_t kUpperHalf = ~uint64_t{0} << 32;
  const auto flushed = [](double a) {
    return std::fpclassify(a) == FP_SUBNORMAL ? std::copysign(0.0, a) : a;
  };
  const double exact = flushed(1 / flushed(std::bit_cast<double>(bits & kUpperHalf)));
  return std::isnan(exact) ? uint64_t{kCanonicalNan} << 32
                           : std::bit_cast<uint64_t>(exact) & kUpperHalf;
}

}  // namespace

bool decode_float(Statement& statement, Type type) {
  if (type == kF64 && statement.is("rcp") && statement.take("approx")) {
    statement.require_one_of({"ftz"});
    return emit_sparse(statement, [](uint64_t a) { return gross_reciprocal(a); });
  }
  if (type == kF64) return decode_exact<double>(statement, {});
  const Mode mode{.ftz = statement.take("ftz")};
  if (statement.take("approx")) return decode_approximate(statement, mode);
  if (statement.is("div") && statement.take("full")) {
    return decode_approximate_division(statement, mode, true);
  }
  return decode_exact<float>(statement, mode);
}

}  // namespace rowjit::stand_in
