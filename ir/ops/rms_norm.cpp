// The norms that subtract no mean.
#include "ir/ops/norms.hpp"

namespace rowjit::ir {
namespace {

Value weight_of(Formula& op) {
  if (!op.has("weight")) return 1;
  return op.input("weight") + (op.is_set("weight_offset") ? op.option("weight_offset") : -0.0);
}

void forward(Formula& op) {
  const Moments raw = raw_moments(summed_input(op), op.option("eps"));
  const bool rounds = op.is_set("round_before_weight");
  op.output("y",
            (rounds ? rounded(raw.normalized, op.dtype("x")) : raw.normalized) * weight_of(op));
  op.output("rstd", raw.rstd);
}

void backward(Formula& op) {
  const Value dy = op.input("dy"), rstd = op.input("rstd");
  const Value normalized = saved_input(op) * rstd;
  const Value g = dy * weight_of(op);
  op.output("dx", (g - normalized * mean(g * normalized)) * rstd + op.input_or("dsum", -0.0));
  op.output("dweight", sum_across_rows(dy * normalized));
}

/// The norm is sqrt(n) / rstd, which is never formed: it may overflow.
struct Length {
  Moments raw;
  Value share;  // 1 / sqrt(n)
  Value is_below_eps;
};

Length length_of(Formula& op) {
  const Moments raw = raw_moments(op.input("x"), 0);
  const Value root = sqrt(op.row_length());
  return {raw, 1 / root, raw.rstd * op.option("eps") > root};
}

void l2_forward(Formula& op) {
  const auto [raw, share, is_below_eps] = length_of(op);
  op.output("y", select(is_below_eps, op.input("x"), raw.normalized) *
                     select(is_below_eps, 1 / op.option("eps"), share));
}

void l2_backward(Formula& op) {
  const auto [raw, share, is_below_eps] = length_of(op);
  const Value dy = op.input("dy");
  const Value across = (dy - raw.normalized * mean(dy * raw.normalized)) * share;
  op.output("dx", select(is_below_eps, dy, across) *
                      select(is_below_eps, 1 / op.option("eps"), raw.rstd));
}

constexpr Option kOffset = {.name = "weight_offset", .in_key = true};
constexpr Option kRounds = {"round_before_weight"};

constexpr std::tuple kForward = {
    Field{&RmsNormArgs::x, kX},
    Field{&RmsNormArgs::weight, kWeight},
    Field{&RmsNormArgs::eps, kEps},
    Field{&RmsNormArgs::weight_offset, kOffset},
    Field{&RmsNormArgs::round_before_weight, kRounds},
    Field{&RmsNormArgs::y, kY},
    Field{&RmsNormArgs::rstd, kRstd},
};

constexpr std::tuple kAddForward = {
    Field{&AddRmsNormArgs::x, kX},
    Field{&AddRmsNormArgs::residual, kResidual},
    Field{&AddRmsNormArgs::weight, kWeight},
    Field{&AddRmsNormArgs::eps, kEps},
    Field{&AddRmsNormArgs::weight_offset, kOffset},
    Field{&AddRmsNormArgs::round_before_weight, kRounds},
    Field{&AddRmsNormArgs::y, kY},
    Field{&AddRmsNormArgs::sum, kSum},
    Field{&AddRmsNormArgs::rstd, kRstd},
};

constexpr std::tuple kBackward = {
    Field{&RmsNormBackwardArgs::dy, kDy},
    Field{&RmsNormBackwardArgs::x, kX},
    Field{&RmsNormBackwardArgs::rstd, saved(kRstd)},
    Field{&RmsNormBackwardArgs::weight, kWeight},
    Field{&RmsNormBackwardArgs::weight_offset, kOffset},
    Field{&RmsNormBackwardArgs::dx, kDx},
    Field{&RmsNormBackwardArgs::dweight, kDweight},
};

constexpr std::tuple kAddBackward = {
    Field{&AddRmsNormBackwardArgs::dy, kDy},
    Field{&AddRmsNormBackwardArgs::dsum, kDsum},
    Field{&AddRmsNormBackwardArgs::sum, saved(kSum)},
    Field{&AddRmsNormBackwardArgs::rstd, saved(kRstd)},
    Field{&AddRmsNormBackwardArgs::weight, kWeight},
    Field{&AddRmsNormBackwardArgs::weight_offset, kOffset},
    Field{&AddRmsNormBackwardArgs::dx, kDx},
    Field{&AddRmsNormBackwardArgs::dweight, kDweight},
};

constexpr std::tuple kL2Forward = {
    Field{&L2NormalizeArgs::x, kX},
    Field{&L2NormalizeArgs::eps, kEps},
    Field{&L2NormalizeArgs::y, kY},
};

constexpr std::tuple kL2Backward = {
    Field{&L2NormalizeBackwardArgs::dy, kDy},
    Field{&L2NormalizeBackwardArgs::x, kX},
    Field{&L2NormalizeBackwardArgs::eps, kEps},
    Field{&L2NormalizeBackwardArgs::dx, kDx},
};

}  // namespace

constinit const BuiltInOp<RmsNormArgs> kRmsNorm =
    make_op<kForward>({.name = "rms_norm", .formula = forward});
constinit const BuiltInOp<RmsNormBackwardArgs> kRmsNormBackward =
    make_op<kBackward>({.name = "rms_norm_backward", .formula = backward});
constinit const BuiltInOp<AddRmsNormArgs> kAddRmsNorm =
    make_op<kAddForward>({.name = "add_rms_norm", .formula = forward});
constinit const BuiltInOp<AddRmsNormBackwardArgs> kAddRmsNormBackward =
    make_op<kAddBackward>({.name = "add_rms_norm_backward", .formula = backward}, "sum");
constinit const BuiltInOp<L2NormalizeArgs> kL2Normalize = make_op<kL2Forward>(
    {.name = "l2_normalize", .reduces = Reduces::kOneAxis, .formula = l2_forward});
constinit const BuiltInOp<L2NormalizeBackwardArgs> kL2NormalizeBackward = make_op<kL2Backward>(
    {.name = "l2_normalize_backward", .reduces = Reduces::kOneAxis, .formula = l2_backward});

}  // namespace rowjit::ir
