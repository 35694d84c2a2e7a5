// The norms that subtract no mean.
#include <rowjit/ops.hpp>

#include "ir/ops/norms.hpp"

namespace rowjit::ir {
namespace {

Value weight_of(Formula& op) {
  if (!op.has("weight")) return 1;
  return op.input("weight") + (op.has("weight_offset") ? op.option("weight_offset") : -0.0);
}

void forward(Formula& op) {
  const Moments raw = raw_moments(summed_input(op), op.option("eps"));
  const bool rounds = op.has("round_before_weight");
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

constexpr Parameter kOffset = {"weight_offset", Use::kOption, 0, Precision::kIndex};
constexpr Parameter kRounds = {"round_before_weight", Use::kFlag, 0, Precision::kIndex};

constexpr std::array kForward = {kX, kWeight, kOffset, kRounds, kY, kRstd};
constexpr std::array kAddForward = {kX, kResidual, kWeight, kOffset, kRounds, kY, kSum, kRstd};
constexpr std::array kBackward = {kDy, kX, saved(kRstd), kWeight, kOffset, kDx, kDweight};
constexpr std::array kAddBackward = {kDy,     kDsum,   saved(kSum), saved(kRstd),
                                     kWeight, kOffset, kDx,         kDweight};
constexpr std::array kL2Forward = {kX, kY};
constexpr std::array kL2Backward = {kDy, kX, kDx};

constexpr Option kOffsetOption = {"weight_offset", RmsNormArgs().weight_offset, -kInfinity};
constexpr std::array kOptions = {Option{"eps", RmsNormArgs().eps, 0}, kOffsetOption};
constexpr std::array kBackwardOptions = {kOffsetOption};
constexpr std::array kL2Options = {Option{"eps", L2NormalizeArgs().eps, 0}};
constexpr Reduces kTrailing = Reduces::kTrailingAxes;

}  // namespace

constinit const Op kRmsNorm = {"rms_norm", kForward, kOptions, 0, kTrailing, forward};
constinit const Op kRmsNormBackward = {"rms_norm_backward", kBackward, kBackwardOptions, 1,
                                       kTrailing,           backward};
constinit const Op kAddRmsNorm = {"add_rms_norm", kAddForward, kOptions, 0, kTrailing, forward};
constinit const Op kAddRmsNormBackward = {
    "add_rms_norm_backward", kAddBackward, kBackwardOptions, 2, kTrailing, backward};
constinit const Op kL2Normalize = {"l2_normalize",    kL2Forward, kL2Options, 0,
                                   Reduces::kOneAxis, l2_forward};
constinit const Op kL2NormalizeBackward = {"l2_normalize_backward", kL2Backward, kL2Options, 1,
                                           Reduces::kOneAxis,       l2_backward};

}  // namespace rowjit::ir
