#include "jit/cpu/vector/math.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/dtypes.hpp"

namespace rowjit::jit::cpu {
namespace {

using ir::Opcode;
using Registers = std::array<Reg, kMaxBundle>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// What exp and log need to know of a lane. Series have their highest coefficient first.
struct Format {
  int fraction_bits, bias;
  double exp_low, exp_high;  ///< Beyond these, exp is 0 or infinite.
  double ln2_rest;           ///< What a lane loses of ln 2, if that matters.
  std::span<const double> exp_series, log_series;
};

// Minimax for exp(r), with |r| <= ln 2 / 2. The error in f32 is under 5e-7.
constexpr std::array kExpF32 = {0.008290289, 0.041898113, 0.16667637, 0.49999148, 0.9999997, 1.0};
constexpr std::array kExpF64 = {2.5020441430354978e-08,
                                2.763089769936952e-07,
                                2.7557520391653693e-06,
                                2.480149105413037e-05,
                                0.0001984126958271858,
                                0.0013888888945904005,
                                0.008333333333457902,
                                0.04166666666651979,
                                0.16666666666666471,
                                0.5000000000000012,
                                1.0,
                                1.0};
// (2 atanh(s) / s - 2) / s^2, in s^2.
constexpr std::array kLogF32 = {2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3};
constexpr std::array kLogF64 = {0.14797464964972445, 0.15313886675595248, 0.18183571364339737,
                                0.22222198421269884, 0.28571428744097693, 0.3999999999940539,
                                0.6666666666666736};

Format format_of(const Builder& b) {
  if (b.target().is_wide()) return {52, 1023, -746, 710, 2.3190468138462996e-17, kExpF64, kLogF64};
  return {23, 127, -104, 89, 0, kExpF32, kLogF32};
}

/// exp(x) = 2^n * exp(r), with n = round(x / ln 2) and r = x - n ln 2.
void exponential(Builder& b, std::span<const Arguments3> arguments, std::span<Reg> results,
                 bool nonpositive, bool flush) {
  const Format format = format_of(b);
  // If subnormal results are flushed anyway, 2^n can be made in one piece: n = -127 gives it as 0.
  const bool one_piece = nonpositive && flush && !b.target().is_wide();
  const std::size_t count = results.size();
  const auto each = [&](Registers& to, auto step) {
    for (std::size_t i = 0; i < count; ++i) to[i] = step(i);
  };
  const auto each_with = [&](Registers& to, double number, auto step) {
    const Reg constant = b.shared_constant(number, count);
    each(to, [&](std::size_t i) { return step(i, constant); });
  };

  // The bound comes first, so that a NaN passes through.
  Registers r = {}, rounded = {}, n = {}, series = {};
  each_with(r, one_piece ? -88 : format.exp_low,
            [&](auto i, Reg low) { return b.apply(Op::kLarger, low, arguments[i][0]); });
  if (!nonpositive)
    each_with(r, format.exp_high,
              [&](auto i, Reg high) { return b.apply(Op::kSmaller, high, r[i]); });
  // Adding this rounds to an integer, and leaves n plus the exponent's bias in the low bits.
  const Reg rounder = b.shared_constant(std::ldexp(1.5, format.fraction_bits) + format.bias, count);
  each_with(rounded, std::numbers::log2e,
            [&](auto i, Reg c) { return b.apply(Op::kFma, r[i], c, rounder); });
  each(n, [&](auto i) { return b.apply(Op::kSub, rounded[i], rounder); });
  for (const double part : {std::numbers::ln2, format.ln2_rest}) {
    if (part != 0)
      each_with(r, -part, [&](auto i, Reg c) { return b.apply(Op::kFma, n[i], c, r[i]); });
  }
  const Reg second = b.shared_constant(format.exp_series[1], 1);
  each_with(series, format.exp_series[0],
            [&](auto i, Reg c) { return b.apply(Op::kFma, r[i], c, second); });
  for (std::size_t term = 2; term < format.exp_series.size(); ++term) {
    each_with(series, format.exp_series[term],
              [&](auto i, Reg c) { return b.apply(Op::kFma, series[i], r[i], c); });
  }

  const auto times_power = [&](Reg value, Reg biased) {
    return b.apply(Op::kMul, value,
                   b.apply_immediate(Op::kShiftLeft, format.fraction_bits, biased));
  };
  for (std::size_t i = 0; i < count; ++i) {
    if (b.target().has_scale) {
      results[i] = b.apply(Op::kScale, series[i], n[i]);
    } else if (one_piece) {
      results[i] = times_power(series[i], rounded[i]);
    } else {
      // Two factors, each biased separately, reach both subnormals and infinity.
      const Reg both = b.apply(Op::kAddLanes, rounded[i], b.constant_bits(format.bias));
      const Reg half = b.apply_immediate(Op::kShiftRight, 1, both);
      results[i] = times_power(times_power(series[i], half), b.apply(Op::kSubLanes, both, half));
    }
  }
}

/// log(x) = e ln 2 + log(1 + f), with 1 + f in [sqrt(1/2), sqrt(2)). For s = f / (2 + f),
/// log(1 + f) = 2 atanh(s) = f - s (f - 2 s^2 / 3 - 2 s^4 / 5 - ...).
Reg logarithm(Builder& b, Reg x, bool flush) {
  const Format format = format_of(b);
  const std::uint64_t root_half = b.bits_of(std::numbers::sqrt2 / 2);
  const std::uint64_t step = std::uint64_t{1} << format.fraction_bits;  // Of the exponent.
  const auto select = [&](Reg mask, Reg set, Reg clear) {
    return b.apply(Op::kSelect, mask, set, clear);
  };
  Reg normal = x, subnormal = kNoReg;
  if (!flush) {
    subnormal = b.compare(Predicate::kLess, x, b.constant_bits(step));
    normal = select(subnormal, b.apply(Op::kMul, x, b.constant(static_cast<double>(step))), x);
  }
  const Reg offset =
      b.apply(Op::kSubLanes, normal, b.constant_bits(root_half - format.bias * step));
  Reg e = b.apply(Op::kToFloat, b.apply_immediate(Op::kShiftRight, format.fraction_bits, offset));
  const Reg bias = b.constant(format.bias);
  e = b.apply(
      Op::kSub, e,
      flush ? bias : select(subnormal, b.constant(format.bias + format.fraction_bits), bias));
  const Reg fraction = b.apply(Op::kAnd, offset, b.constant_bits(step - 1));
  const Reg m = b.apply(Op::kAddLanes, fraction, b.constant_bits(root_half));
  const Reg minus_f = b.apply(Op::kSub, b.constant(1), m), f = b.apply(Op::kSub, m, b.constant(1));
  const Reg s = b.apply(Op::kDiv, f, b.apply(Op::kAdd, m, b.constant(1)));
  const Reg square = b.apply(Op::kMul, s, s);
  Reg series = b.constant(format.log_series[0]);
  for (const double term : format.log_series.subspan(1)) {
    series = b.apply(Op::kFma, series, square, b.constant(term));
  }
  const Reg near_one = b.apply(Op::kFma, s, b.apply(Op::kFma, series, square, minus_f), f);
  const Reg finite = b.apply(Op::kFma, e, b.constant(std::numbers::ln2), near_one);

  const Reg zero = b.constant(0);
  const Reg not_positive = select(b.compare(Predicate::kEqual, x, zero), b.constant(-kInfinity),
                                  b.constant(std::numeric_limits<double>::quiet_NaN()));
  const Reg positive = select(b.compare(Predicate::kLess, x, b.constant(kInfinity)), finite, x);
  return select(b.compare(Predicate::kLess, zero, x), positive, not_positive);
}

/// Rounds lanes of f64 to a 16-bit float. By way of f32 they would be rounded twice.
Reg round_wide(Builder& b, Reg x, DType dtype) {
  const DTypeInfo& to = info(dtype);
  const int top = 2 - to.min_exponent;  // 2^top overflows.
  const Reg sign = b.apply(Op::kAnd, x, b.constant(-0.0)), size = b.apply(Op::kXor, x, sign);
  Reg power = b.apply(Op::kAnd, x, b.constant(kInfinity));
  power = b.apply(Op::kLarger, power, b.constant(std::ldexp(1.0, to.min_exponent)));
  power = b.apply(Op::kSmaller, power, b.constant(std::ldexp(1.0, top)));
  // The last bit of this is worth as much as that of the result.
  const Reg rounder = b.apply(Op::kMul, power, b.constant(std::ldexp(1.0, 52 - to.fraction_bits)));
  const Reg rounded = b.apply(Op::kSub, b.apply(Op::kAdd, size, rounder), rounder);
  const Reg overflows = b.compare(Predicate::kLessEqual, b.constant(std::ldexp(1.0, top)), rounded);
  return b.apply(Op::kXor, b.apply(Op::kSelect, overflows, b.constant(kInfinity), rounded), sign);
}

/// A product or quotient, or 0 where that is a NaN which neither operand brought.
Reg without_new_nan(Builder& b, Op op, Reg x, Reg y) {
  const Reg result = b.apply(op, x, y);
  if (b.target().has_fix_up) return b.zero_nans(result, b.compare(Predicate::kOrdered, x, y));
  // As a float the mask is a NaN or 0, and both steps give it where the result is a NaN.
  const Reg brought = b.compare(Predicate::kUnordered, x, y);
  return b.apply(Op::kLarger, result, b.apply(Op::kSmaller, result, brought));
}

Reg compute_one(Builder& b, Opcode opcode, const Arguments3& arguments, bool flush) {
  const auto& [x, y, z] = arguments;
  switch (opcode) {
    case Opcode::kNeg:
      return b.apply(Op::kXor, x, b.constant(-0.0));
    case Opcode::kAbs:
      return b.apply(Op::kAnd, x, b.constant_bits(~b.bits_of(-0.0)));
    case Opcode::kSqrt:
      return b.apply(Op::kSqrt, x);
    case Opcode::kLog:
      return logarithm(b, b.in_register(x), flush);
    case Opcode::kFloor:
    case Opcode::kRound:
      return b.apply_immediate(Op::kRoundToWhole, opcode == Opcode::kFloor ? 1 : 0,
                               b.in_register(x));
    case Opcode::kAdd:
      return b.apply(Op::kAdd, x, y);
    case Opcode::kSub:
      return b.apply(Op::kSub, x, y);
    case Opcode::kMul:
      return b.apply(Op::kMul, x, y);
    case Opcode::kDiv:
      return b.apply(Op::kDiv, x, y);
    case Opcode::kChainMul:
    case Opcode::kChainDiv: {
      const Reg left = b.in_register(x), right = b.in_register(y);
      return without_new_nan(b, opcode == Opcode::kChainMul ? Op::kMul : Op::kDiv, left, right);
    }
    case Opcode::kLarger:
      return b.apply(Op::kLarger, x, y);
    case Opcode::kFma:
      return b.apply(Op::kFma, x, y, z);
    case Opcode::kLess:
      return b.compare(Predicate::kLess, x, y);
    case Opcode::kLessEqual:
      return b.compare(Predicate::kLessEqual, x, y);
    case Opcode::kEqual:
      return b.compare(Predicate::kEqual, x, y);
    case Opcode::kAnd:
      return b.apply(Op::kMaskAnd, x, y);
    case Opcode::kOr:
      return b.apply(Op::kMaskOr, x, y);
    case Opcode::kNot:
      return b.apply(Op::kMaskNot, x);
    case Opcode::kRoundF32:
      return b.target().is_wide() ? b.apply(Op::kRoundToHalf, x) : b.in_register(x);
    case Opcode::kRoundF16:
      if (b.target().is_wide()) return round_wide(b, b.in_register(x), DType::f16);
      return b.apply(Op::kRoundToHalf, x);
    case Opcode::kRoundBf16:
      if (b.target().is_wide()) return round_wide(b, b.in_register(x), DType::bf16);
      return b.apply(Op::kAnd, b.round_for(DType::bf16, b.in_register(x)),
                     b.constant_bits(0xffff0000));
    case Opcode::kSelect:
      return b.apply(Op::kSelect, x, y, z);
    default:
      throw Error(ErrorCode::invalid_program,
                  "jit: '" + std::string(ir::info(opcode).name) + "' was not lowered");
  }
}

}  // namespace

void compute(Builder& b, Opcode opcode, std::span<const Arguments3> arguments,
             std::span<Reg> results, bool flush) {
  if (opcode == Opcode::kExp || opcode == Opcode::kExpNonPositive) {
    return exponential(b, arguments, results, opcode == Opcode::kExpNonPositive, flush);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i] = compute_one(b, opcode, arguments[i], flush);
  }
}

}  // namespace rowjit::jit::cpu
