#include <rowjit/ops.hpp>

#include "ir/ops/op.hpp"

namespace rowjit::ir {
namespace {

void forward(Formula& op) {
  const auto [normalized, mean, rstd] = moments(op.input("x"), op.option("eps"));
  op.output("y", normalized * op.input_or("weight", 1) + op.input_or("bias", -0.0));
  op.output("mean", mean);
  op.output("rstd", rstd);
}

void backward(Formula& op) {
  const Value dy = op.input("dy"), rstd = op.input("rstd");
  // In a row that spans the whole range of f32, x - mean can overflow. Zero is close enough there.
  const Value saved = op.input("mean"), reach = 2 * sqrt(op.row_length());
  const Value centered =
      op.input("x") - select((rstd < reach * 0x1p-128) & (abs(saved) * rstd < reach), 0, saved);
  // The saved mean was rounded. What it lost is the mean of `rough`, which should be zero.
  const Value rough = centered * rstd;
  const Value remainder = mean(rough);
  const Value normalized = fma(centered, rstd, -remainder);

  const Value g = dy * op.input_or("weight", 1);
  const Value slope = mean(g * rough) - mean(g) * remainder;  // mean(g * normalized)
  op.output("dx", (g - mean(g) - normalized * slope) * rstd);
  op.output("dweight", sum_across_rows(dy * normalized));
  op.output("dbias", sum_across_rows(dy));
}

constexpr auto kForward = std::to_array<Parameter>({
    {"x", Use::kInput, kPerElement, Precision::kAny},
    {"weight", Use::kOptionalInput, kPerColumn, Precision::kDataOrWide},
    {"bias", Use::kOptionalInput, kPerColumn, Precision::kDataOrWide},
    {"y", Use::kOutput, kPerElement, Precision::kAny},
    {"mean", Use::kOutput, kPerRow, Precision::kWide},
    {"rstd", Use::kOutput, kPerRow, Precision::kWide},
});

constexpr auto kBackward = std::to_array<Parameter>({
    {"dy", Use::kInput, kPerElement, Precision::kAny},
    {"x", Use::kInput, kPerElement, Precision::kAny},
    {"mean", Use::kInput, kPerRow, Precision::kWide},
    {"rstd", Use::kInput, kPerRow, Precision::kWide},
    {"weight", Use::kOptionalInput, kPerColumn, Precision::kDataOrWide},
    {"dx", Use::kOutput, kPerElement, Precision::kAny},
    {"dweight", Use::kOutput, kPerColumn, Precision::kWide},
    {"dbias", Use::kOutput, kPerColumn, Precision::kWide},
});

constexpr std::array kOptions = {Option{"eps", LayerNormArgs().eps, 0}};

}  // namespace

constinit const Op kLayerNorm = {"layer_norm",           kForward, kOptions, 0,
                                 Reduces::kTrailingAxes, forward};
constinit const Op kLayerNormBackward = {"layer_norm_backward",  kBackward, {}, 1,
                                         Reduces::kTrailingAxes, backward};

}  // namespace rowjit::ir
