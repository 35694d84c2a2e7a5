// Softmax and log-softmax. A row that keeps nothing, or only -inf, has probabilities of 0 and no
// gradient.
#include "ir/ops/op.hpp"

namespace rowjit::ir {
namespace {

void limit_columns(Formula& op) {
  if (!op.has("lengths") && !op.has("causal")) return;
  Value length = op.row_length();
  if (op.has("lengths")) {
    const Value given = op.input("lengths");
    op.require("lengths", (given >= 0) & (given <= length), length);
    length = given;
  }
  op.limit(op.has("causal") ? length + (op.index(kPerQuery) + (1 - op.count(kPerQuery))) : length);
}

Value masked(Formula& op, Value kept, double otherwise) {
  return op.has("mask") ? select(op.input("mask"), kept, otherwise) : kept;
}

Value scaled(Formula& op, Value x) { return op.has("scale") ? x * op.option("scale") : x; }

Value logits(Formula& op) {
  limit_columns(op);
  return masked(op, scaled(op, op.input("x")) + op.input_or("bias", -0.0), -kInfinity);
}

void softmax(Formula& op) {
  const Value z = logits(op);
  const auto [top, total] = exp_sum(z);
  const Value share = select(total == 0, 0, 1 / total);
  op.output("y", exp(z - top) * share, 0 * share);
}

void softmax_backward(Formula& op) {
  limit_columns(op);
  const Value dy = op.input("dy"), y = op.input("y");
  op.output("dx", masked(op, scaled(op, y * (dy - sum(masked(op, dy * y, 0)))), 0));
}

void log_softmax(Formula& op) {
  const Value z = logits(op);
  const auto [top, total] = exp_sum(z);
  const Value log_total = select(total == 0, 0, log(total));
  // In this order: top + log(total) would lose the logarithm beside a large top.
  op.output("y", (z - top) - log_total, -kInfinity - log_total);
}

void log_softmax_backward(Formula& op) {
  limit_columns(op);
  const Value dy = op.input("dy"), y = op.input("y");
  const Value is_empty = sum(masked(op, select(y == -kInfinity, 0, 1), 0)) == 0;
  const Value dx = scaled(op, dy - exp(y) * sum(masked(op, dy, 0)));
  op.output("dx", masked(op, select(is_empty, 0, dx), 0));
}

constexpr Parameter kScale = {"scale", Use::kOption, 0, Precision::kIndex};
constexpr Parameter kMask = {"mask", Use::kOptionalInput, kPerElement, Precision::kBoolean,
                             {},     Shape::kBroadcast};
constexpr Parameter kLengths = {"lengths",       Use::kOptionalInput, kPerRow,
                                Precision::kKey, "lengths from 0 to", Shape::kBroadcast};
constexpr Parameter kCausal = {"causal", Use::kFlag, kPerQuery, Precision::kIndex};

constexpr auto kForward = std::to_array<Parameter>({
    {"x", Use::kInput, kPerElement, Precision::kAny},
    kScale,
    {"bias", Use::kOptionalInput, kPerElement, Precision::kAny, {}, Shape::kBroadcast},
    kMask,
    kLengths,
    kCausal,
    {"y", Use::kOutput, kPerElement, Precision::kAny},
});

constexpr auto kBackward = std::to_array<Parameter>({
    {"dy", Use::kInput, kPerElement, Precision::kAny},
    {"y", Use::kInput, kPerElement, Precision::kAny},
    kScale,
    kMask,
    kLengths,
    kCausal,
    {"dx", Use::kOutput, kPerElement, Precision::kAny},
});

constexpr std::array kOptions = {Option{"scale", 1, -kInfinity}};

constexpr Op make_op(std::string_view name, std::span<const Parameter> parameters, int data,
                     void (*formula)(Formula&)) {
  // Subnormal probabilities would slow these kernels, and whichever ones read their results.
  return {name, parameters, kOptions, data, Reduces::kOneAxis, formula, true};
}

}  // namespace

constinit const Op kSoftmax = make_op("softmax", kForward, 0, softmax);
constinit const Op kSoftmaxBackward = make_op("softmax_backward", kBackward, 1, softmax_backward);
constinit const Op kLogSoftmax = make_op("log_softmax", kForward, 0, log_softmax);
constinit const Op kLogSoftmaxBackward =
    make_op("log_softmax_backward", kBackward, 1, log_softmax_backward);

}  // namespace rowjit::ir
