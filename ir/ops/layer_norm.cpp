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

constexpr std::tuple kForward = {
    Field{&LayerNormArgs::x, kX},       Field{&LayerNormArgs::weight, kWeight},
    Field{&LayerNormArgs::bias, kBias}, Field{&LayerNormArgs::eps, kEps},
    Field{&LayerNormArgs::y, kY},       Field{&LayerNormArgs::mean, kMean},
    Field{&LayerNormArgs::rstd, kRstd},
};

constexpr std::tuple kAddForward = {
    Field{&AddLayerNormArgs::x, kX},           Field{&AddLayerNormArgs::residual, kResidual},
    Field{&AddLayerNormArgs::weight, kWeight}, Field{&AddLayerNormArgs::bias, kBias},
    Field{&AddLayerNormArgs::eps, kEps},       Field{&AddLayerNormArgs::y, kY},
    Field{&AddLayerNormArgs::sum, kSum},       Field{&AddLayerNormArgs::mean, kMean},
    Field{&AddLayerNormArgs::rstd, kRstd},
};

constexpr std::tuple kBackward = {
    Field{&LayerNormBackwardArgs::dy, kDy},
    Field{&LayerNormBackwardArgs::x, kX},
    Field{&LayerNormBackwardArgs::mean, saved(kMean)},
    Field{&LayerNormBackwardArgs::rstd, saved(kRstd)},
    Field{&LayerNormBackwardArgs::weight, kWeight},
    Field{&LayerNormBackwardArgs::dx, kDx},
    Field{&LayerNormBackwardArgs::dweight, kDweight},
    Field{&LayerNormBackwardArgs::dbias, kDbias},
};

constexpr std::tuple kAddBackward = {
    Field{&AddLayerNormBackwardArgs::dy, kDy},
    Field{&AddLayerNormBackwardArgs::dsum, kDsum},
    Field{&AddLayerNormBackwardArgs::sum, saved(kSum)},
    Field{&AddLayerNormBackwardArgs::mean, saved(kMean)},
    Field{&AddLayerNormBackwardArgs::rstd, saved(kRstd)},
    Field{&AddLayerNormBackwardArgs::weight, kWeight},
    Field{&AddLayerNormBackwardArgs::dx, kDx},
    Field{&AddLayerNormBackwardArgs::dweight, kDweight},
    Field{&AddLayerNormBackwardArgs::dbias, kDbias},
};

}  // namespace

constinit const BuiltInOp<LayerNormArgs> kLayerNorm =
    make_op<kForward>({.name = "layer_norm", .formula = forward});
constinit const BuiltInOp<LayerNormBackwardArgs> kLayerNormBackward =
    make_op<kBackward>({.name = "layer_norm_backward", .formula = backward});
constinit const BuiltInOp<AddLayerNormArgs> kAddLayerNorm =
    make_op<kAddForward>({.name = "add_layer_norm", .formula = forward});
constinit const BuiltInOp<AddLayerNormBackwardArgs> kAddLayerNormBackward =
    make_op<kAddBackward>({.name = "add_layer_norm_backward", .formula = backward}, "sum");

}  // namespace rowjit::ir
