// Softmax and log-softmax. A row of only -inf has probabilities of 0, and no gradient.
#include "ir/ops/op.hpp"

namespace rowjit::ir {
namespace {

void softmax(Formula& op) {
  const Value x = op.input("x");
  const auto [top, total] = exp_sum(x);
  op.output("y", exp(x - top) * select(total == 0, 0, 1 / total));
}

void softmax_backward(Formula& op) {
  const Value dy = op.input("dy"), y = op.input("y");
  op.output("dx", y * (dy - sum(dy * y)));
}

void log_softmax(Formula& op) {
  const Value x = op.input("x");
  const auto [top, total] = exp_sum(x);
  // In this order: top + log(total) would lose the logarithm beside a large top.
  op.output("y", (x - top) - select(total == 0, 0, log(total)));
}

void log_softmax_backward(Formula& op) {
  const Value dy = op.input("dy"), y = op.input("y");
  const Value is_empty = sum(select(y == -kInfinity, 0, 1)) == 0;
  op.output("dx", select(is_empty, 0, dy - exp(y) * sum(dy)));
}

constexpr auto kForward = std::to_array<Parameter>({
    {"x", Use::kInput, kPerElement, Precision::kAny},
    {"y", Use::kOutput, kPerElement, Precision::kAny},
});

constexpr auto kBackward = std::to_array<Parameter>({
    {"dy", Use::kInput, kPerElement, Precision::kAny},
    {"y", Use::kInput, kPerElement, Precision::kAny},
    {"dx", Use::kOutput, kPerElement, Precision::kAny},
});

// Subnormal probabilities would slow these kernels, and whichever ones read their results.
constexpr bool kFlush = true;

}  // namespace

constinit const Op kSoftmax = {"softmax", kForward, {}, 0, Reduces::kOneAxis, softmax, kFlush};
constinit const Op kSoftmaxBackward = {"softmax_backward", kBackward,        {},    1,
                                       Reduces::kOneAxis,  softmax_backward, kFlush};
constinit const Op kLogSoftmax = {"log_softmax",     kForward,    {},    0,
                                  Reduces::kOneAxis, log_softmax, kFlush};
constinit const Op kLogSoftmaxBackward = {
    "log_softmax_backward", kBackward, {}, 1, Reduces::kOneAxis, log_softmax_backward, kFlush};

}  // namespace rowjit::ir
