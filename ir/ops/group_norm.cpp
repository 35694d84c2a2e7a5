// A row is one channel of one sample, so a group spans several rows.
#include <rowjit/ops.hpp>

#include "ir/ops/norms.hpp"

namespace rowjit::ir {
namespace {

constexpr AxisSet kWithinGroup = kPerChannel | kPerColumn;

void forward(Formula& op) {
  const auto [normalized, mean, rstd] = moments(op.input("x"), op.option("eps"), kWithinGroup);
  op.output("y", normalized * op.input_or("weight", 1) + op.input_or("bias", -0.0));
  op.output("mean", mean);
  op.output("rstd", rstd);
}

// As for layer norm, but the weight is fixed along a row, and so stays out of its sums.
void backward(Formula& op) {
  const Value dy = op.input("dy"), rstd = op.input("rstd"), weight = op.input_or("weight", 1);
  const Value count = maximum(op.count(kWithinGroup), 1);
  const auto group_mean = [&](Value row_sum) { return sum(row_sum, kPerChannel) / count; };
  const Value centered = centered_input(op, count), rough = centered * rstd;
  const Value remainder = group_mean(sum(rough));
  const Value normalized = fma(centered, rstd, -remainder);

  const Value dbias = sum(dy), dweight = sum(dy * rough) - dbias * remainder;  // Of one row.
  const Value level = group_mean(dbias * weight);
  const Value slope = group_mean(sum(dy * rough) * weight) - level * remainder;
  op.output("dx", (dy * weight - level - normalized * slope) * rstd);
  op.output("dweight", sum(dweight, kPerRow));
  op.output("dbias", sum(dbias, kPerRow));
}

constexpr Parameter per_channel(std::string_view name, Use use) {
  const Precision precision = use == Use::kOutput ? Precision::kWide : Precision::kDataOrWide;
  return {name, use, kPerRow, precision, {}, Shape::kChannels};
}

constexpr Parameter per_group(std::string_view name, Use use) {
  return {name, use, kPerRow, Precision::kWide, {}, Shape::kGroups};
}

constexpr std::array kForward = {
    kX,
    per_channel("weight", Use::kOptionalInput),
    per_channel("bias", Use::kOptionalInput),
    kY,
    per_group("mean", Use::kOutput),
    per_group("rstd", Use::kOutput),
};

constexpr std::array kBackward = {
    kDy,
    kX,
    per_group("mean", Use::kInput),
    per_group("rstd", Use::kInput),
    per_channel("weight", Use::kOptionalInput),
    kDx,
    per_channel("dweight", Use::kOutput),
    per_channel("dbias", Use::kOutput),
};

constexpr Option kGroups = {"groups", kNoDefault, 1, kInfinity, true};
constexpr std::array kOptions = {kGroups, Option{"eps", GroupNormArgs().eps, 0}};
constexpr std::array kBackwardOptions = {kGroups};

}  // namespace

constinit const Op kGroupNorm = {"group_norm", kForward, kOptions, 0, Reduces::kByGroup, forward};
constinit const Op kGroupNormBackward = {"group_norm_backward", kBackward, kBackwardOptions, 1,
                                         Reduces::kByGroup,     backward};

}  // namespace rowjit::ir
