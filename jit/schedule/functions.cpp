// Where the usual formula cancels near 0, a polynomial takes over. Each was fitted for the least
// relative error of the function, and has its highest coefficient first.
#include "jit/schedule/functions.hpp"

#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>
#include <span>
#include <stdexcept>
#include <type_traits>

namespace rowjit::jit {
namespace {

using ir::apply;
using ir::kInfinity;
using ir::Opcode;
using ir::Value;

ir::Node node_of(Value x) { return x.builder->program()[x.id]; }

/// `Float` is that of the precision, here and below.
template <class Float>
Value polynomial(Value x, std::span<const float> in_f32, std::span<const double> in_f64) {
  std::span<const Float> coefficients;
  if constexpr (std::is_same_v<Float, float>) {
    coefficients = in_f32;
  } else {
    coefficients = in_f64;
  }
  Value total = coefficients[0];
  for (const Float coefficient : coefficients.subspan(1)) total = fma(total, x, coefficient);
  return total;
}

Value with_sign_of(Value x, Value size) { return select(x < 0, -size, size); }

/// The sigmoids of |x| and of -|x|. They are the same nodes for x and -x, so a function and its
/// slope share one exp and one division.
struct Sigmoids {
  Value high, low;
};

Sigmoids sigmoids(Value x) {
  if (const ir::Node node = node_of(x); node.opcode == Opcode::kNeg) x.id = node.args[0];
  const Value odds = apply(Opcode::kExpNonPositive, {-abs(x)}), high = 1 / (1 + odds);
  return {high, odds * high};
}

Value sigmoid_of(Value x) {
  const auto [high, low] = sigmoids(x);
  return select(x < 0, low, high);
}

template <class Float>
Value tanh_of(Value x) {
  // tanh(x) / x, in x^2.
  constexpr std::array kNearZero = {-0.0047694435F, 0.019664856F, -0.053390235F,
                                    0.13326521F,    -0.3333307F,  1.0F};
  constexpr std::array kNearZeroF64 = {-1.4811510068303064e-06, 9.475732978407861e-06,
                                       -3.3589805035900965e-05, 9.34170301613483e-05,
                                       -0.00023760416752803217, 0.0005895528677503678,
                                       -0.0014557293362776281,  0.0035921117519451128,
                                       -0.008863233814678366,   0.021869488419521337,
                                       -0.05396825396355666,    0.13333333333323766,
                                       -0.33333333333333265,    1.0};
  const Value square = x * x, far = with_sign_of(x, fma(sigmoids(x + x).low, -2, 1));
  return select(square < 0.75 * 0.75, x * polynomial<Float>(square, kNearZero, kNearZeroF64), far);
}

// One polynomial gives the eighth root of 1 - erf(|x|), less 1. Three squarings cost less than an
// exp, and in the form (1 + u)^2 - 1 = u^2 + 2u they keep the digits of a small result.
Value erf_in_f32(Value x) {
  // 2u / place, in place. From 4 on, erf rounds to 1.
  constexpr std::array kRoot = {-9.601521e-06F, -0.00017775103F, -0.0010256927F, -0.0003730179F,
                                0.013178511F,   0.0041780774F,   -0.13926074F,   0.28209478F};
  const Value place = apply(Opcode::kLarger, {-4, -abs(x)}), square = place * place;
  // Two terms at a time halve the chain, whose latency bounds the speed.
  Value series = fma(place, kRoot[0], kRoot[1]);
  for (std::size_t i = 2; i < kRoot.size(); i += 2)
    series = fma(series, square, fma(place, kRoot[i], kRoot[i + 1]));
  // u itself would underflow well before the result does.
  const Value twice = place * series;
  Value u = fma(twice * 0.25, twice, twice);
  for (int squarings = 0; squarings < 2; ++squarings) u = fma(u, u, u + u);
  // u is -erf(|x|). Clamping 2x to within that gives the sign, even that of a zero, with no mask.
  return apply(Opcode::kLarger, {u, -apply(Opcode::kLarger, {u, x * -2})});
}

Value erf_in_f64(Value x) {
  // erf(x) / x, in x^2.
  constexpr std::array kNearZero = {
      -7.764805362523627e-10, 1.3702568847185052e-08,  -1.6204216580150551e-07,
      1.6446833675798544e-06, -1.4924685749438575e-05, 0.00012055292035144206,
      -0.0008548325870703107, 0.005223977604689952,    -0.02686617064289931,
      0.11283791670942442,    -0.37612638903183454,    1.1283791670955126};
  // The eighth root of 1 - erf(|x|), in 1 - |x|.
  constexpr std::array kRoot = {
      7.953525478738463e-14,   2.370466528912701e-12,   3.3018547185353256e-11,
      2.8916996459725e-10,     1.777222825373975e-09,   7.573091056660848e-09,
      1.7350213259973812e-08,  -1.1506226778027563e-08, -1.245165908319452e-07,
      4.8892459907200135e-08,  -4.517423982245826e-06,  -5.085857935898765e-05,
      -2.5315255533559343e-05, 0.0012935952180704528,   0.002603547081395487,
      -0.018718144276258408,   -0.04045750261170355,    0.26177904182558426,
      0.7935801874438461};
  // From 6 on, erf rounds to 1.
  const Value root = polynomial<double>(apply(Opcode::kLarger, {-5, 1 - abs(x)}), {}, kRoot);
  const Value second = root * root, fourth = second * second, square = x * x;
  return select(square < 1, x * polynomial<double>(square, {}, kNearZero),
                with_sign_of(x, fma(-fourth, fourth, 1)));
}

template <class Float>
Value expm1_of(Value x) {
  // expm1(x) / x
  constexpr std::array kNearZero = {2.7570563e-06F, 2.5412182e-05F, 0.00019847693F,
                                    0.001388447F,   0.008333283F,   0.041666783F,
                                    0.16666667F,    0.5F,           1.0F};
  constexpr std::array kNearZeroF64 = {4.8531753265936966e-14,
                                       7.765934923641044e-13,
                                       1.1469328965797846e-11,
                                       1.6056999346852524e-10,
                                       2.0876771297485952e-09,
                                       2.5052126870039678e-08,
                                       2.755731914286068e-07,
                                       2.755731913030248e-06,
                                       2.4801587301841157e-05,
                                       0.00019841269841531391,
                                       0.0013888888888888493,
                                       0.00833333333333297,
                                       0.04166666666666667,
                                       0.16666666666666669,
                                       0.5,
                                       1.0};
  return select(abs(x) < 1, x * polynomial<Float>(x, kNearZero, kNearZeroF64), exp(x) - 1);
}

Value log1p_of(Value x) {
  // What 1 + x loses to rounding comes back, times the slope.
  const Value sum = 1 + x, lost = x - (sum - 1);
  return select((sum == 1) | (sum == kInfinity), x,
                log(sum) + apply(Opcode::kChainDiv, {lost, sum}));
}

/// (-1)^power, which is NaN for a fraction.
Value sign_of_power(Value power) {
  if (const ir::Node node = node_of(power); node.opcode == Opcode::kConstant)
    return std::pow(-1, node.number);
  const auto is_whole = [](Value x) { return apply(Opcode::kFloor, {x}) == x; };
  return select(is_whole(power), select(is_whole(power * 0.5), 1, -1),
                std::numeric_limits<double>::quiet_NaN());
}

// exp(power * log(x)) would turn the exponent's absolute error into a relative one, which is up to
// 90 times too large. So the exponent has a second part, `rest`.
template <class Float>
Value pow_of(Value x, Value power) {
  const Value size = abs(x), logarithm = log(size);
  const Value exponent = apply(Opcode::kChainMul, {power, logarithm});
  // exp measures the error of a large logarithm. It goes in halves, which cannot overflow.
  const Value half = exp(logarithm * -0.5);
  const Value missing = select(abs(logarithm) < 4, 0, fma(size * half, half, -1));
  Value rest = fma(power, missing, fma(power, logarithm, -exponent));
  if (const ir::Node node = node_of(power); node.opcode == Opcode::kConstant)
    rest = fma(node.number - static_cast<Float>(node.number), logarithm, rest);
  // It is larger, or NaN, only where the result is 0, 1 or infinite.
  rest = select(abs(rest) < 0x1p-10, rest, 0);
  const Value near_overflow = exponent > (std::is_same_v<Float, float> ? 88 : 709);
  const Value held_back = select(near_overflow, std::numbers::e, 1);
  const Value result =
      exp(exponent - select(near_overflow, 1, 0)) * fma(rest, held_back, held_back);
  return select(x < 0, result * sign_of_power(power), result);
}

template <class Float>
Value expand_in(Opcode opcode, Value a, Value b) {
  switch (opcode) {
    case Opcode::kTanh:
      return tanh_of<Float>(a);
    case Opcode::kSigmoid:
      return sigmoid_of(a);
    case Opcode::kErf:
      return std::is_same_v<Float, float> ? erf_in_f32(a) : erf_in_f64(a);
    case Opcode::kLog1p:
      return log1p_of(a);
    case Opcode::kExpm1:
      return expm1_of<Float>(a);
    case Opcode::kPow:
      return pow_of<Float>(a, b);
    default:
      throw std::logic_error("no expansion of " + std::string(info(opcode).name));
  }
}

}  // namespace

Value expand_sigmoid_slope(Value x) {
  const auto [high, low] = sigmoids(x);
  return high * low;
}

Value expand_function(Opcode opcode, Value a, Value b, DType precision) {
  return precision == DType::f64 ? expand_in<double>(opcode, a, b) : expand_in<float>(opcode, a, b);
}

}  // namespace rowjit::jit
