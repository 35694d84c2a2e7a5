#include "jit/cpu/vector/math.hpp"

#include <bit>
#include <limits>

namespace rowjit::jit::cpu {
namespace {

using ir::Opcode;
using Registers = std::array<Reg, kMaxBundle>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// As an f32, ln 2 is off by only 2e-9, so it needs no second part.
constexpr float kLn2 = 0.693147182F;

/// exp(x) = 2^n * exp(r), with n = round(x / ln 2) and r = x - n ln 2. The error is under 5e-7.
void exponential(Builder& b, std::span<const Arguments3> arguments, std::span<Reg> results,
                 bool nonpositive, bool flush) {
  // Adding this rounds to an integer, and leaves n plus the exponent's bias in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  // Minimax for (exp(r) - 1) / r, with |r| <= ln 2 / 2.
  constexpr std::array kSeries = {0.008290289F, 0.041898113F, 0.16667637F,
                                  0.49999148F,  0.9999997F,   1.0F};
  // If subnormal results are flushed anyway, 2^n can be made in one piece: n = -127 gives it as 0.
  const bool one_piece = nonpositive && flush;
  const std::size_t count = results.size();
  const auto each = [&](Registers& to, auto step) {
    for (std::size_t i = 0; i < count; ++i) to[i] = step(i);
  };
  const auto each_with = [&](Registers& to, float number, auto step) {
    const Reg constant = b.shared_constant(number, count);
    each(to, [&](std::size_t i) { return step(i, constant); });
  };

  // The bound comes first, so that a NaN passes through.
  Registers r = {}, rounded = {}, n = {}, series = {};
  each_with(r, one_piece ? -88 : -104,
            [&](auto i, Reg low) { return b.apply(Op::kLarger, low, arguments[i][0]); });
  if (!nonpositive)
    each_with(r, 89, [&](auto i, Reg high) { return b.apply(Op::kSmaller, high, r[i]); });
  const Reg rounder = b.shared_constant(kRounder, count);
  each_with(rounded, 1.44269504F,
            [&](auto i, Reg c) { return b.apply(Op::kFma, r[i], c, rounder); });
  each(n, [&](auto i) { return b.apply(Op::kSub, rounded[i], rounder); });
  each_with(r, -kLn2, [&](auto i, Reg c) { return b.apply(Op::kFma, n[i], c, r[i]); });
  const Reg second = b.shared_constant(kSeries[1], 1);
  each_with(series, kSeries[0], [&](auto i, Reg c) { return b.apply(Op::kFma, r[i], c, second); });
  for (std::size_t term = 2; term < kSeries.size(); ++term) {
    each_with(series, kSeries[term],
              [&](auto i, Reg c) { return b.apply(Op::kFma, series[i], r[i], c); });
  }

  const auto times_power = [&](Reg value, Reg biased) {
    return b.apply(Op::kMul, value, b.apply_immediate(Op::kShiftLeft, 23, biased));
  };
  for (std::size_t i = 0; i < count; ++i) {
    if (b.target().has_scale) {
      results[i] = b.apply(Op::kScale, series[i], n[i]);
    } else if (one_piece) {
      results[i] = times_power(series[i], rounded[i]);
    } else {
      // Two factors, each biased separately, reach both subnormals and infinity.
      const Reg both = b.apply(Op::kAddLanes, rounded[i], b.constant_bits(127));
      const Reg half = b.apply_immediate(Op::kShiftRight, 1, both);
      results[i] = times_power(times_power(series[i], half), b.apply(Op::kSubLanes, both, half));
    }
  }
}

/// log(x) = e ln 2 + log(1 + f), with 1 + f in [sqrt(1/2), sqrt(2)). For s = f / (2 + f),
/// log(1 + f) = 2 atanh(s) = f - s (f - 2 s^2 / 3 - 2 s^4 / 5 - ...).
Reg logarithm(Builder& b, Reg x, bool flush) {
  const auto root_half = std::bit_cast<std::uint32_t>(0.70710678F);
  const auto select = [&](Reg mask, Reg set, Reg clear) {
    return b.apply(Op::kSelect, mask, set, clear);
  };
  Reg normal = x, subnormal = kNoReg;
  if (!flush) {
    subnormal = b.compare(Predicate::kLess, x, b.constant(std::numeric_limits<float>::min()));
    normal = select(subnormal, b.apply(Op::kMul, x, b.constant(0x1p23F)), x);
  }
  const Reg offset = b.apply(Op::kSubLanes, normal, b.constant_bits(root_half));
  Reg e = b.apply(Op::kToFloat, b.apply_immediate(Op::kShiftRight, 23, offset));
  if (!flush) e = select(subnormal, b.apply(Op::kSub, e, b.constant(23)), e);
  const Reg fraction = b.apply(Op::kAnd, offset, b.constant_bits(0x7fffff));
  const Reg m = b.apply(Op::kAddLanes, fraction, b.constant_bits(root_half));
  const Reg minus_f = b.apply(Op::kSub, b.constant(1), m), f = b.apply(Op::kSub, m, b.constant(1));
  const Reg s = b.apply(Op::kDiv, f, b.apply(Op::kAdd, m, b.constant(1)));
  const Reg square = b.apply(Op::kMul, s, s);
  Reg series = b.constant(2.0F / 9);
  for (const float term : {2.0F / 7, 2.0F / 5, 2.0F / 3}) {
    series = b.apply(Op::kFma, series, square, b.constant(term));
  }
  const Reg near_one = b.apply(Op::kFma, s, b.apply(Op::kFma, series, square, minus_f), f);
  const Reg finite = b.apply(Op::kFma, e, b.constant(kLn2), near_one);

  const Reg zero = b.constant(0);
  const Reg not_positive = select(b.compare(Predicate::kEqual, x, zero), b.constant(-kInfinity),
                                  b.constant(std::numeric_limits<float>::quiet_NaN()));
  const Reg positive = select(b.compare(Predicate::kLess, x, b.constant(kInfinity)), finite, x);
  return select(b.compare(Predicate::kLess, zero, x), positive, not_positive);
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
      return b.apply(Op::kXor, x, b.constant(-0.0F));
    case Opcode::kAbs:
      return b.apply(Op::kAnd, x, b.constant_bits(0x7fffffff));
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
      return b.in_register(x);
    case Opcode::kRoundF16:
      return b.apply(Op::kRoundToHalf, x);
    case Opcode::kRoundBf16:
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
