#include <rowjit/ops.hpp>

#include "ir/ops/norms.hpp"

namespace rowjit::ir {
namespace {

void forward(Formula& op) {
  const auto [normalized, mean, rstd] = moments(summed_input(op), op.option("eps"));
  op.output("y", normalized * op.input_or("weight", 1) + op.input_or("bias", -0.0));
  op.output("mean", mean);
  op.output("rstd", rstd);
}

void backward(Formula& op) {
  const Value dy = op.input("dy"), rstd = op.input("rstd");
  const Value centered = centered_input(op, op.row_length());
  // The saved mean was rounded. What it lost is the mean of `rough`, which should be zero.
  const Value rough = centered * rstd;
  const Value remainder = mean(rough);
  const Value normalized = fma(centered, rstd, -remainder);

  const Value g = dy * op.input_or("weight", 1);
  const Value slope = mean(g * rough) - mean(g) * remainder;  // mean(g * normalized)
  op.output("dx", (g - mean(g) - normalized * slope) * rstd + op.input_or("dsum", -0.0));
  op.output("dweight", sum_across_rows(dy * normalized));
  op.output("dbias", sum_across_rows(dy));
}

constexpr Parameter kBias = {"bias", Use::kOptionalInput, kPerColumn, Precision::kDataOrWide};
constexpr Parameter kMean = {"mean", Use::kOutput, kPerRow, Precision::kWide};
constexpr Parameter kDbias = {"dbias", Use::kOutput, kPerColumn, Precision::kWide};

constexpr std::array kForward = {kX, kWeight, kBias, kY, kMean, kRstd};
constexpr std::array kAddForward = {kX, kResidual, kWeight, kBias, kY, kSum, kMean, kRstd};
constexpr std::array kBackward = {kDy,     kX,  saved(kMean), saved(kRstd),
                                  kWeight, kDx, kDweight,     kDbias};
constexpr std::array kAddBackward = {kDy,     kDsum, saved(kSum), saved(kMean), saved(kRstd),
                                     kWeight, kDx,   kDweight,    kDbias};
constexpr std::array kOptions = {Option{"eps", LayerNormArgs().eps, 0}};
constexpr Reduces kTrailing = Reduces::kTrailingAxes;

}  // namespace

constinit const Op kLayerNorm = {"layer_norm", kForward, kOptions, 0, kTrailing, forward};
constinit const Op kLayerNormBackward = {
    "layer_norm_backward", kBackward, {}, 1, kTrailing, backward};
constinit const Op kAddLayerNorm = {"add_layer_norm", kAddForward, kOptions, 0, kTrailing, forward};
constinit const Op kAddLayerNormBackward = {
    "add_layer_norm_backward", kAddBackward, {}, 2, kTrailing, backward};

}  // namespace rowjit::ir
