#include <rowjit/ops.hpp>

#include "ir/ops/op.hpp"

namespace rowjit::ir {
namespace {

void forward(Formula& op) {
  const Moments raw = raw_moments(op.input("x"), op.option("eps"));
  op.output("y", raw.normalized * op.input_or("weight", 1));
  op.output("rstd", raw.rstd);
}

void backward(Formula& op) {
  const Value dy = op.input("dy"), rstd = op.input("rstd");
  const Value normalized = op.input("x") * rstd;
  const Value g = dy * op.input_or("weight", 1);
  op.output("dx", (g - normalized * mean(g * normalized)) * rstd);
  op.output("dweight", sum_across_rows(dy * normalized));
}

constexpr auto kForward = std::to_array<Parameter>({
    {"x", Use::kInput, kPerElement, Precision::kAny},
    {"weight", Use::kOptionalInput, kPerColumn, Precision::kDataOrWide},
    {"y", Use::kOutput, kPerElement, Precision::kAny},
    {"rstd", Use::kOutput, kPerRow, Precision::kWide},
});

constexpr auto kBackward = std::to_array<Parameter>({
    {"dy", Use::kInput, kPerElement, Precision::kAny},
    {"x", Use::kInput, kPerElement, Precision::kAny},
    {"rstd", Use::kInput, kPerRow, Precision::kWide},
    {"weight", Use::kOptionalInput, kPerColumn, Precision::kDataOrWide},
    {"dx", Use::kOutput, kPerElement, Precision::kAny},
    {"dweight", Use::kOutput, kPerColumn, Precision::kWide},
});

constexpr std::array kOptions = {Option{"eps", RmsNormArgs().eps, 0}};

}  // namespace

constinit const Op kRmsNorm = {"rms_norm", kForward, kOptions, 0, Reduces::kTrailingAxes, forward};
constinit const Op kRmsNormBackward = {"rms_norm_backward",    kBackward, {}, 1,
                                       Reduces::kTrailingAxes, backward};

}  // namespace rowjit::ir
