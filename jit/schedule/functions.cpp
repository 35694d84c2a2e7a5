// Where the usual formula cancels near 0, a polynomial takes over. Each was fitted for the least
// relative error of the function, and has its highest coefficient first.
#include "jit/schedule/functions.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <span>
#include <stdexcept>

namespace rowjit::jit {
namespace {

using ir::apply;
using ir::kInfinity;
using ir::Opcode;
using ir::Value;

ir::Node node_of(Value x) { return x.builder->program()[x.id]; }

Value polynomial(Value x, std::span<const float> coefficients) {
  Value total = coefficients[0];
  for (const float coefficient : coefficients.subspan(1)) total = fma(total, x, coefficient);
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

Value tanh_of(Value x) {
  // tanh(x) / x, in x^2.
  constexpr std::array kNearZero = {-0.0047694435F, 0.019664856F, -0.053390235F,
                                    0.13326521F,    -0.3333307F,  1.0F};
  const Value square = x * x, far = with_sign_of(x, fma(sigmoids(x + x).low, -2, 1));
  return select(square < 0.75 * 0.75, x * polynomial(square, kNearZero), far);
}

Value erf_of(Value x) {
  // erf(x) / x, in x^2.
  constexpr std::array kNearZero = {7.853813e-05F, -0.000801018F, 0.0051883264F, -0.026853811F,
                                    0.112835854F,  -0.37612626F,  1.1283791F};
  // The eighth root of 1 - erf(|x|), in -|x|. Three squarings cost less than an exp.
  constexpr std::array kRoot = {0.0001491149F, 0.0024621775F, 0.012894324F, 0.011305093F,
                                -0.061507907F, 0.14501F,      1.000822F};
  // From 4 on, erf rounds to 1.
  const Value root = polynomial(apply(Opcode::kLarger, {-4, -abs(x)}), kRoot);
  const Value second = root * root, fourth = second * second, square = x * x;
  return select(square < 1, x * polynomial(square, kNearZero),
                with_sign_of(x, fma(-fourth, fourth, 1)));
}

Value expm1_of(Value x) {
  // expm1(x) / x
  constexpr std::array kNearZero = {2.7570563e-06F, 2.5412182e-05F, 0.00019847693F,
                                    0.001388447F,   0.008333283F,   0.041666783F,
                                    0.16666667F,    0.5F,           1.0F};
  return select(abs(x) < 1, x * polynomial(x, kNearZero), exp(x) - 1);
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
Value pow_of(Value x, Value power) {
  const Value size = abs(x), logarithm = log(size);
  const Value exponent = apply(Opcode::kChainMul, {power, logarithm});
  // exp measures the error of a large logarithm. It goes in halves, which cannot overflow.
  const Value half = exp(logarithm * -0.5);
  const Value missing = select(abs(logarithm) < 4, 0, fma(size * half, half, -1));
  Value rest = fma(power, missing, fma(power, logarithm, -exponent));
  if (const ir::Node node = node_of(power); node.opcode == Opcode::kConstant)
    rest = fma(node.number - static_cast<float>(node.number), logarithm, rest);
  // It is larger, or NaN, only where the result is 0, 1 or infinite.
  rest = select(abs(rest) < 0x1p-10, rest, 0);
  const Value near_overflow = exponent > 88;
  const Value held_back = select(near_overflow, std::numbers::e, 1);
  const Value result =
      exp(exponent - select(near_overflow, 1, 0)) * fma(rest, held_back, held_back);
  return select(x < 0, result * sign_of_power(power), result);
}

}  // namespace

Value expand_function(Opcode opcode, Value a, Value b) {
  switch (opcode) {
    case Opcode::kTanh:
      return tanh_of(a);
    case Opcode::kSigmoid:
      return sigmoid_of(a);
    case Opcode::kErf:
      return erf_of(a);
    case Opcode::kLog1p:
      return log1p_of(a);
    case Opcode::kExpm1:
      return expm1_of(a);
    case Opcode::kPow:
      return pow_of(a, b);
    default:
      throw std::logic_error("no expansion of " + std::string(info(opcode).name));
  }
}

}  // namespace rowjit::jit
