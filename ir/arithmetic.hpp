// The meaning of the element-wise opcodes and of a sum, in f64. A bool is 0 or 1.
#pragma once

#include <cmath>
#include <limits>

#include "base/elements.hpp"
#include "ir/opcode.hpp"

namespace rowjit::ir {

/// The product or quotient of `a` and `b`, or 0 if it is a NaN that neither of them brought.
inline double without_new_nan(double result, double a, double b) {
  return std::isnan(result) && !std::isunordered(a, b) ? 0 : result;
}

/// Calls `use` with the function (a, b, c) -> result of an element-wise opcode. A loop inside `use`
/// is thus compiled once for each opcode.
template <class Use>
auto with_function(Opcode opcode, Use use) {
  using D = double;
  switch (opcode) {
    case Opcode::kNeg:
      return use([](D a, D, D) { return -a; });
    case Opcode::kAbs:
      return use([](D a, D, D) { return std::abs(a); });
    case Opcode::kSqrt:
      return use([](D a, D, D) { return std::sqrt(a); });
    case Opcode::kExp:
    case Opcode::kExpNonPositive:
      return use([](D a, D, D) { return std::exp(a); });
    case Opcode::kLog:
      return use([](D a, D, D) { return std::log(a); });
    case Opcode::kFloor:
      return use([](D a, D, D) { return std::floor(a); });
    case Opcode::kRound:
      return use([](D a, D, D) { return std::nearbyint(a); });
    case Opcode::kTanh:
      return use([](D a, D, D) { return std::tanh(a); });
    case Opcode::kSigmoid:
      return use(
          [](D a, D, D) { return std::exp(std::fmin(a, 0)) / (1 + std::exp(-std::abs(a))); });
    case Opcode::kErf:
      return use([](D a, D, D) { return std::erf(a); });
    case Opcode::kLog1p:
      return use([](D a, D, D) { return std::log1p(a); });
    case Opcode::kExpm1:
      return use([](D a, D, D) { return std::expm1(a); });
    case Opcode::kPow:
      return use([](D a, D b, D) {
        if (std::isunordered(a, b)) return a + b;
        return std::pow(std::abs(a), b) * (a < 0 ? std::pow(-1, b) : 1);
      });
    case Opcode::kAdd:
      return use([](D a, D b, D) { return a + b; });
    case Opcode::kSub:
      return use([](D a, D b, D) { return a - b; });
    case Opcode::kMul:
    case Opcode::kAnd:
      return use([](D a, D b, D) { return a * b; });
    case Opcode::kDiv:
      return use([](D a, D b, D) { return a / b; });
    case Opcode::kChainMul:
      return use([](D a, D b, D) { return without_new_nan(a * b, a, b); });
    case Opcode::kChainDiv:
      return use([](D a, D b, D) { return without_new_nan(a / b, a, b); });
    case Opcode::kMaximum:
      return use([](D a, D b, D) { return a > b || std::isnan(a) ? a : b; });
    case Opcode::kLarger:
    case Opcode::kOr:
      return use([](D a, D b, D) { return a > b ? a : b; });
    case Opcode::kFma:
      return use([](D a, D b, D c) { return std::fma(a, b, c); });
    case Opcode::kLess:
      return use([](D a, D b, D) { return static_cast<D>(a < b); });
    case Opcode::kLessEqual:
      return use([](D a, D b, D) { return static_cast<D>(a <= b); });
    case Opcode::kEqual:
      return use([](D a, D b, D) { return static_cast<D>(a == b); });
    case Opcode::kNot:
      return use([](D a, D, D) { return static_cast<D>(a == 0); });
    case Opcode::kSelect:
      return use([](D a, D b, D c) { return a != 0 ? b : c; });
    case Opcode::kRoundF32:
      return use([](D a, D, D) { return static_cast<D>(static_cast<float>(a)); });
    case Opcode::kRoundF16:
      return use([](D a, D, D) { return round_to(DType::f16, a); });
    case Opcode::kRoundBf16:
      return use([](D a, D, D) { return round_to(DType::bf16, a); });
    default:
      return use([](D, D, D) { return std::numeric_limits<D>::quiet_NaN(); });
  }
}

inline double evaluate(Opcode opcode, double a, double b, double c) {
  return with_function(opcode, [&](auto function) { return function(a, b, c); });
}

/// Compensated, so that f64 data is summed as accurately as it is stored.
struct Sum {
  double rounded = 0, lost = 0;

  void add(double term) {
    const double next = rounded + term, part = next - rounded;
    lost += (rounded - (next - part)) + (term - part);
    rounded = next;
  }
  [[nodiscard]] double value() const { return std::isfinite(rounded) ? rounded + lost : rounded; }
};

}  // namespace rowjit::ir
