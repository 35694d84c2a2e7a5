// A row is one channel of one sample, so a group spans several rows.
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

constexpr Option kGroups = {.name = "groups", .min = 1, .required = true, .role = Role::kGroups};

constexpr std::tuple kForward = {
    Field{&GroupNormArgs::x, kX},
    Field{&GroupNormArgs::groups, kGroups},
    Field{&GroupNormArgs::weight, per_channel("weight", Use::kOptionalInput)},
    Field{&GroupNormArgs::bias, per_channel("bias", Use::kOptionalInput)},
    Field{&GroupNormArgs::eps, kEps},
    Field{&GroupNormArgs::y, kY},
    Field{&GroupNormArgs::mean, per_group("mean", Use::kOutput)},
    Field{&GroupNormArgs::rstd, per_group("rstd", Use::kOutput)},
};

constexpr std::tuple kBackward = {
    Field{&GroupNormBackwardArgs::dy, kDy},
    Field{&GroupNormBackwardArgs::x, kX},
    Field{&GroupNormBackwardArgs::mean, per_group("mean", Use::kInput)},
    Field{&GroupNormBackwardArgs::rstd, per_group("rstd", Use::kInput)},
    Field{&GroupNormBackwardArgs::groups, kGroups},
    Field{&GroupNormBackwardArgs::weight, per_channel("weight", Use::kOptionalInput)},
    Field{&GroupNormBackwardArgs::dx, kDx},
    Field{&GroupNormBackwardArgs::dweight, per_channel("dweight", Use::kOutput)},
    Field{&GroupNormBackwardArgs::dbias, per_channel("dbias", Use::kOutput)},
};

}  // namespace

constinit const BuiltInOp<GroupNormArgs> kGroupNorm =
    make_op<kForward>({.name = "group_norm", .reduces = Reduces::kByGroup, .formula = forward});
constinit const BuiltInOp<GroupNormBackwardArgs> kGroupNormBackward = make_op<kBackward>(
    {.name = "group_norm_backward", .reduces = Reduces::kByGroup, .formula = backward});

}  // namespace rowjit::ir
