// Softmax and log-softmax. A row that keeps nothing, or only -inf, has probabilities of 0 and no
// gradient.
#include "ir/ops/table.hpp"

namespace rowjit::ir {
namespace {

void limit_columns(Formula& op) {
  if (!op.has("lengths") && !op.is_set("causal")) return;
  Value length = op.row_length();
  if (op.has("lengths")) {
    const Value given = op.input("lengths");
    op.require("lengths", (given >= 0) & (given <= length), length);
    length = given;
  }
  op.limit(op.is_set("causal") ? length + (op.index(kPerQuery) + (1 - op.count(kPerQuery)))
                               : length);
}

Value masked(Formula& op, Value kept, double otherwise) {
  return op.has("mask") ? select(op.input("mask"), kept, otherwise) : kept;
}

Value scaled(Formula& op, Value x) { return op.is_set("scale") ? x * op.option("scale") : x; }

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

constexpr Parameter kMask = {"mask", Use::kOptionalInput, kPerElement, Precision::kBoolean,
                             {},     Shape::kBroadcast};
constexpr Parameter kLengths = {"lengths",       Use::kOptionalInput, kPerRow,
                                Precision::kKey, "lengths from 0 to", Shape::kBroadcast};
constexpr Parameter kBias = {"bias", Use::kOptionalInput, kPerElement, Precision::kAny,
                             {},     Shape::kBroadcast};
constexpr Option kScale = {.name = "scale", .in_key = true};
constexpr Option kCausal = {.name = "causal", .role = Role::kQueries};

template <class Args>
constexpr std::tuple kForward = {
    Field{&Args::x, Parameter{"x", Use::kInput, kPerElement, Precision::kAny}},
    Field{&Args::scale, kScale},
    Field{&Args::bias, kBias},
    Field{&Args::mask, kMask},
    Field{&Args::lengths, kLengths},
    Field{&Args::causal, kCausal},
    Field{&Args::y, Parameter{"y", Use::kOutput, kPerElement, Precision::kAny}},
};

template <class Args>
constexpr std::tuple kBackward = {
    Field{&Args::dy, Parameter{"dy", Use::kInput, kPerElement, Precision::kAny}},
    Field{&Args::y, Parameter{"y", Use::kInput, kPerElement, Precision::kAny}},
    Field{&Args::scale, kScale},
    Field{&Args::mask, kMask},
    Field{&Args::lengths, kLengths},
    Field{&Args::causal, kCausal},
    Field{&Args::dx, Parameter{"dx", Use::kOutput, kPerElement, Precision::kAny}},
};

// Subnormal probabilities would slow these kernels, and whichever ones read their results.
constexpr Op flushing(std::string_view name, void (*formula)(Formula&)) {
  return {.name = name, .reduces = Reduces::kOneAxis, .formula = formula, .flush_subnormals = true};
}

}  // namespace

constinit const BuiltInOp<SoftmaxArgs> kSoftmax =
    make_op<kForward<SoftmaxArgs>>(flushing("softmax", softmax));
constinit const BuiltInOp<SoftmaxBackwardArgs> kSoftmaxBackward =
    make_op<kBackward<SoftmaxBackwardArgs>>(flushing("softmax_backward", softmax_backward), "y");
constinit const BuiltInOp<LogSoftmaxArgs> kLogSoftmax =
    make_op<kForward<LogSoftmaxArgs>>(flushing("log_softmax", log_softmax));
constinit const BuiltInOp<LogSoftmaxBackwardArgs> kLogSoftmaxBackward =
    make_op<kBackward<LogSoftmaxBackwardArgs>>(
        flushing("log_softmax_backward", log_softmax_backward), "y");

}  // namespace rowjit::ir
