// What the formulas of the norms share.
#pragma once

#include "ir/ops/table.hpp"

namespace rowjit::ir {

/// x, or with a residual their sum as it is stored.
inline Value summed_input(Formula& op) {
  if (!op.has("residual")) return op.input("x");
  const Value total =
      rounded(op.input("x") + op.input("residual"), op.dtype(op.has("sum") ? "sum" : "x"));
  op.output("sum", total);
  return total;
}

/// What a backward op's forward normalized.
inline Value saved_input(Formula& op) { return op.input(op.has("sum") ? "sum" : "x"); }

/// x less its saved mean over `count` elements.
inline Value centered_by(Value x, Value mean, Value rstd, Value count) {
  // In a row that spans the whole range of f32, x - mean can overflow. Zero is close enough there.
  const Value reach = 2 * sqrt(count);
  return x - select((rstd < reach * 0x1p-128) & (abs(mean) * rstd < reach), 0, mean);
}

inline Value centered_input(Formula& op, Value count) {
  return centered_by(saved_input(op), op.input("mean"), op.input("rstd"), count);
}

inline constexpr Parameter kX = {"x", Use::kInput, kPerElement, Precision::kAny};
inline constexpr Parameter kResidual = {"residual", Use::kInput, kPerElement, Precision::kAny};
inline constexpr Parameter kWeight = {"weight", Use::kOptionalInput, kPerColumn,
                                      Precision::kDataOrWide};
inline constexpr Parameter kY = {"y", Use::kOutput, kPerElement, Precision::kAny};
inline constexpr Parameter kSum = {"sum", Use::kOutput, kPerElement, Precision::kAny};
inline constexpr Parameter kRstd = {"rstd", Use::kOutput, kPerRow, Precision::kWide};
inline constexpr Parameter kDy = {"dy", Use::kInput, kPerElement, Precision::kAny};
inline constexpr Parameter kDsum = {"dsum", Use::kOptionalInput, kPerElement, Precision::kAny};
inline constexpr Parameter kDx = {"dx", Use::kOutput, kPerElement, Precision::kAny};
inline constexpr Parameter kDweight = {"dweight", Use::kOutput, kPerColumn, Precision::kWide};
inline constexpr Option kEps = {.name = "eps", .min = 0};

/// An output of a forward op, as its backward takes it.
constexpr Parameter saved(Parameter output) {
  output.use = Use::kInput;
  return output;
}

}  // namespace rowjit::ir
