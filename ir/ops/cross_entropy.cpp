// The ops that judge a row's scores by its target class.
#include <limits>

#include "ir/ops/table.hpp"

namespace rowjit::ir {
namespace {

/// The largest number below `score`: x <= that exactly if x < score. NaN if there is none.
template <class Float>
Value just_below(Value score, bool flushes) {
  using Limits = std::numeric_limits<Float>;
  // A little over half a unit in the last place, so that the difference rounds down.
  constexpr double kStep = Limits::epsilon() / 2 * (1 + Limits::epsilon());
  Value below = score - maximum(abs(score) * kStep, Limits::denorm_min());
  if (flushes) below = select(score == 0, -Limits::min(), below);
  return select(score == kInfinity, Limits::max(),
                select(score == -kInfinity, Limits::quiet_NaN(), below));
}

/// How many classes top_k would return ahead of the target; infinite if its score is NaN. Ties
/// count only before the target, so the threshold is lower there, and each class takes one test.
Value rank_of(Formula& op, std::string_view scores, Value target) {
  const Value score = op.pick(scores, target);
  const Value below = op.dtype(scores) == DType::f64
                          ? just_below<double>(score, false)
                          : rounded(just_below<float>(score, op.op().flush_subnormals), DType::f32);
  const Value ahead = sum(select(op.input(scores) <= select(before(target), below, score), 0, 1));
  return select(score == score, ahead, kInfinity);
}

Value indicator(Value condition) { return select(condition, 1, 0); }

void in_top_k(Formula& op) {
  const Value target = op.input("target");
  op.require("target", target < op.row_length(), op.row_length());
  op.output("hits", indicator((target >= 0) & (rank_of(op, "x", target) < op.option("k"))));
}

/// Zero times infinity is zero here.
Value weighed(Value weight, Value x) { return select(weight == 0, 0, weight * x); }

/// The loss of a row is -sum(q * log_softmax(x)), where q is `own` at the target, and at every
/// class `spread` times its weight.
class Loss {
 public:
  explicit Loss(Formula& op)
      : op_(op),
        target_(op.input("target")),
        ignored_(target_ == op.option("ignore_index")),
        smooths_(op.is_set("label_smoothing")),
        weighs_(op.has("weight")) {
    const Value classes = op.row_length();
    op.require("target", ignored_ | ((target_ >= 0) & (target_ < classes)), classes - 1);
    op.limit(select(ignored_, 0, classes));
    own_ = weight_ = select(ignored_, 0, weighs_ ? op.pick("weight", target_) : 1);
    exp_sum_ = exp_sum(op.input("logits"));
    shifted_ = op.input("logits") - exp_sum_.top;
    if (!smooths_) return;
    own_ = weight_ * (1 - op.option("label_smoothing"));
    spread_ = select(ignored_, 0, op.option("label_smoothing") / classes);
    all_weights_ = weighs_ ? sum(op.input("weight")) : classes;
  }

  [[nodiscard]] Value of_row() const {
    const Value log_total = select(exp_sum_.total == 0, 0, log(exp_sum_.total));
    const Value surprise = log_total - (op_.pick("logits", target_) - exp_sum_.top);
    const Value loss =
        weighs_ || smooths_ ? weighed(own_, surprise) : select(ignored_, 0, surprise);
    if (!smooths_) return loss;
    const Value shifts = sum(weighs_ ? weighed(op_.input("weight"), shifted_) : shifted_);
    return loss + weighed(spread_, all_weights_ * log_total - shifts);
  }

  [[nodiscard]] Value weight_sum() const { return sum_across_rows(weight_); }
  [[nodiscard]] Value ignored() const { return ignored_; }

  /// Divides by the total weight, if the reduction is a mean.
  [[nodiscard]] Value reduced(Value x) const {
    if (op_.choice("reduction") != "mean") return x;
    return select(weight_sum() == 0, 0, x / weight_sum());
  }

  [[nodiscard]] Value gradient(Value dloss) const {
    const Value scale = reduced(dloss), own = own_ * scale;
    const Value spread = smooths_ ? spread_ * scale : 0;
    const Value mass = smooths_ ? own + spread * all_weights_ : own;
    const Value share = select(exp_sum_.total == 0, 0, mass / exp_sum_.total);
    Value minus_q = select(at(target_), -own, -0.0);
    if (smooths_) {
      minus_q = weighs_ ? fma(op_.input("weight"), -spread, minus_q)
                        : select(at(target_), -own - spread, -spread);
    }
    return fma(exp(shifted_), share, minus_q);
  }

 private:
  Formula& op_;
  Value target_, ignored_;
  bool smooths_, weighs_;
  Value weight_ = 0, own_ = 0, spread_ = 0, all_weights_ = 0, shifted_ = 0;
  ExpSum exp_sum_ = {0, 0};
};

void forward(Formula& op) {
  if (op.has("topk_hits") && !op.is_set("top_k")) {
    op.refuse("top_k", "expected a number, to go with topk_hits, got none");
  }
  const Loss loss(op);
  const Value total = sum_across_rows(loss.of_row());
  op.output("loss", op.choice("reduction") == "none" ? loss.of_row() : loss.reduced(total));
  op.output("loss_sum", total);
  op.output("weight_sum", loss.weight_sum());
  op.output("count", sum_across_rows(select(loss.ignored(), 0, 1)));
  const auto hits = [&](Value k) {
    return sum_across_rows(
        indicator((!loss.ignored()) & (rank_of(op, "logits", op.input("target")) < k)));
  };
  if (op.has("top1_hits")) op.output("top1_hits", hits(1));
  if (op.has("topk_hits")) op.output("topk_hits", hits(op.option("top_k")));
  if (op.has("grad")) op.output("grad", loss.gradient(op.option("grad_scale")));
}

void backward(Formula& op) { op.output("dlogits", Loss(op).gradient(op.input("dloss"))); }

constexpr Parameter kLogits = {"logits", Use::kInput, kPerElement, Precision::kAny};
constexpr Parameter kTarget = {"target", Use::kInput, kPerRow, Precision::kKey,
                               "ignore_index or classes from 0 to"};
constexpr Parameter kWeight = {"weight", Use::kOptionalInput, kPerColumn, Precision::kDataOrWide};
constexpr Option kIgnored = {"ignore_index"};
// Up to and including 1.
constexpr Option kSmoothing = {
    .name = "label_smoothing", .min = 0, .below = 1 + 0x1p-52, .in_key = true};
constexpr Option kReduction = {
    .name = "reduction", .role = Role::kReduction, .words = "mean sum none"};

constexpr Parameter over_all_rows(std::string_view name, Precision precision) {
  return {name, Use::kOutput, 0, precision};
}

using Args = CrossEntropyArgs;
constexpr std::tuple kForward = {
    Field{&Args::logits, kLogits},
    Field{&Args::target, kTarget},
    Field{&Args::weight, kWeight},
    Field{&Args::ignore_index, kIgnored},
    Field{&Args::grad_scale, Option{"grad_scale"}},
    Field{&Args::label_smoothing, kSmoothing},
    Field{&Args::reduction, kReduction},
    Field{&Args::top_k, Option{.name = "top_k", .min = 0, .in_key = true}},
    Field{&Args::loss,
          Parameter{"loss", Use::kOutput, kPerRow, Precision::kWide, {}, Shape::kReduced}},
    Field{&Args::loss_sum, over_all_rows("loss_sum", Precision::kWide)},
    Field{&Args::weight_sum, over_all_rows("weight_sum", Precision::kWide)},
    Field{&Args::count, over_all_rows("count", Precision::kIndex)},
    Field{&Args::top1_hits, over_all_rows("top1_hits", Precision::kIndex)},
    Field{&Args::topk_hits, over_all_rows("topk_hits", Precision::kIndex)},
    Field{&Args::grad, Parameter{"grad", Use::kOutput, kPerElement, Precision::kAny}},
};

using BackwardArgs = CrossEntropyBackwardArgs;
constexpr std::tuple kBackward = {
    Field{&BackwardArgs::dloss,
          Parameter{"dloss", Use::kInput, kPerRow, Precision::kAny, {}, Shape::kReduced}},
    Field{&BackwardArgs::logits, kLogits},
    Field{&BackwardArgs::target, kTarget},
    Field{&BackwardArgs::weight, kWeight},
    Field{&BackwardArgs::ignore_index, kIgnored},
    Field{&BackwardArgs::label_smoothing, kSmoothing},
    Field{&BackwardArgs::reduction, kReduction},
    Field{&BackwardArgs::dlogits, Parameter{"dlogits", Use::kOutput, kPerElement, Precision::kAny}},
};

constexpr std::tuple kInTopKTable = {
    Field{&InTopKArgs::x, Parameter{"x", Use::kInput, kPerElement, Precision::kAny}},
    Field{&InTopKArgs::target,
          Parameter{"target", Use::kInput, kPerRow, Precision::kKey, "classes below"}},
    Field{&InTopKArgs::k, Option{.name = "k", .min = 0, .required = true}},
    Field{&InTopKArgs::hits, Parameter{"hits", Use::kOutput, kPerRow, Precision::kBoolean}},
};

}  // namespace

// The losses flush subnormals as softmax does.
constinit const BuiltInOp<CrossEntropyArgs> kCrossEntropy =
    make_op<kForward>({.name = "cross_entropy",
                       .reduces = Reduces::kOneAxis,
                       .formula = forward,
                       .flush_subnormals = true},
                      "logits");
constinit const BuiltInOp<CrossEntropyBackwardArgs> kCrossEntropyBackward =
    make_op<kBackward>({.name = "cross_entropy_backward",
                        .reduces = Reduces::kOneAxis,
                        .formula = backward,
                        .flush_subnormals = true},
                       "logits");
constinit const BuiltInOp<InTopKArgs> kInTopK =
    make_op<kInTopKTable>({.name = "in_top_k", .reduces = Reduces::kOneAxis, .formula = in_top_k});

}  // namespace rowjit::ir
