// The ops that find equal keys, and those that sum their rows and update a table.
#include <rowjit/ops.hpp>

#include "ir/ops/op.hpp"

namespace rowjit::ir {
namespace {

/// No other negative key is padding: half of all 64-bit hashes are negative.
Value is_padding(Formula& op, Value keys) {
  return op.has("padding_idx") ? (keys == -1) | (keys == op.input("padding_idx")) : keys == -1;
}

std::optional<Value> key_bound(Formula& op) {
  return op.has("key_bound") ? std::optional(op.input("key_bound")) : std::nullopt;
}

void unique(Formula& op) {
  const Value keys = op.input("keys");
  const std::optional<Value> bound = key_bound(op);
  if (bound) op.require("keys", keys < *bound, *bound);
  const Value all = apply(Opcode::kEqual, {keys, keys});
  const Groups groups = group(keys, all, bound.value_or(0), op.has("sorted"));
  op.output("values", groups.key, -1);
  op.output("inverse", groups.inverse, -1);
  op.output("counts", groups.members, 0);
  op.output("first", groups.first, -1);
  op.output("count", groups.distinct, 0);
}

void sum_segments(Formula& op) {
  const Value ids = op.input("ids");
  op.require("ids", ids < op.entries(), op.entries());
  const Groups groups = group(ids, ids >= 0, op.entries());
  if (!op.has("sums")) return;
  op.clear("sums");
  op.scatter("sums", groups.key, segment_sum(groups, op.input("rows")));
}

void dedup_sum(Formula& op) {
  const Value keys = op.input("keys"), padding = is_padding(op, keys);
  const std::optional<Value> bound = key_bound(op);
  if (bound) op.require("keys", (keys < *bound) | padding, *bound);
  const Groups groups = group(keys, !padding, bound.value_or(0));
  op.output("unique_keys", groups.key, -1);
  op.output("sums", segment_sum(groups, op.input("rows")));
  op.output("count", groups.distinct, 0);
}

struct Gradient {
  Value key, g;
};

Gradient summed_gradient(Formula& op) {
  const Value keys = op.input("keys"), padding = is_padding(op, keys);
  op.require("keys", ((keys >= 0) & (keys < op.entries())) | padding, op.entries());
  const Groups groups = group(keys, !padding, op.entries());
  return {groups.key, segment_sum(groups, op.input("grads"))};
}

/// A number was checked with the call, but a tensor can be only when it is read.
Value learning_rate(Formula& op) {
  const Value lr = op.option("lr");
  if (op.has("lr")) op.require("lr", (lr >= 0) & (lr < kInfinity), 0);
  return lr;
}

void sgd(Formula& op) {
  const Value lr = learning_rate(op);
  const auto [key, g] = summed_gradient(op);
  op.scatter("table", key, op.gather("table", key) - lr * g);
}

void adagrad(Formula& op) {
  const Value lr = learning_rate(op);
  const auto [key, g] = summed_gradient(op);
  const Value state = op.gather("state", key) + g * g;
  const Value direction = g / (sqrt(state) + op.option("eps"));
  op.scatter("state", key, state);
  op.scatter("table", key, op.gather("table", key) - lr * direction);
}

void adam(Formula& op) {
  const Value step = op.option("step"), beta1 = op.option("beta1"), beta2 = op.option("beta2");
  if (op.has("step")) op.require("step", step >= 1, 1);
  const auto unbiased = [&](Value beta) { return 1 - exp(step * log(beta)); };
  const Value size = learning_rate(op) * sqrt(unbiased(beta2)) / unbiased(beta1);

  const auto [key, g] = summed_gradient(op);
  const Value m = beta1 * op.gather("m", key) + (1 - beta1) * g;
  const Value v = beta2 * op.gather("v", key) + (1 - beta2) * g * g;
  op.scatter("m", key, m);
  op.scatter("v", key, v);
  op.scatter("table", key, op.gather("table", key) - size * (m / (sqrt(v) + op.option("eps"))));
}

constexpr AxisSet kTable = kPerEntry | kPerColumn;
constexpr Parameter kKeys = {"keys", Use::kInput, kPerRow, Precision::kKey, "keys below"};
constexpr Parameter kTableKeys = {"keys", Use::kInput, kPerRow, Precision::kKey,
                                  "-1, padding_idx, or keys of at least 0 and below"};
constexpr Parameter kRows = {"rows", Use::kInput, kPerElement, Precision::kAny};
constexpr Parameter kGrads = {"grads", Use::kInput, kPerElement, Precision::kAny};
constexpr Parameter kWeights = {"table", Use::kUpdate, kTable, Precision::kAny};
constexpr Parameter kKeyBound = {"key_bound", Use::kInteger, 0, Precision::kIndex};
constexpr Parameter kPadding = {"padding_idx", Use::kInteger, 0, Precision::kIndex};
constexpr Parameter kRate = {"lr", Use::kOptionalInput, 0, Precision::kNumber,
                             "a finite number of at least"};
constexpr Parameter kCount = {"count", Use::kOutput, 0, Precision::kIndex};

constexpr auto kUniqueParameters = std::to_array<Parameter>({
    kKeys,
    kKeyBound,
    {"sorted", Use::kFlag, 0, Precision::kIndex},
    {"values", Use::kOutput, kPerKey, Precision::kLikeKeys},
    {"inverse", Use::kOutput, kPerRow, Precision::kIndex},
    {"counts", Use::kOutput, kPerKey, Precision::kIndex},
    {"first", Use::kOutput, kPerKey, Precision::kIndex},
    kCount,
});

constexpr auto kSegmentParameters = std::to_array<Parameter>({
    kRows,
    {"ids", Use::kInput, kPerRow, Precision::kKey, "ids below"},
    {"segments", Use::kInteger, kPerEntry, Precision::kIndex},
    {"sums", Use::kOutput, kTable, Precision::kAny},
});

constexpr auto kDedupParameters = std::to_array<Parameter>({
    kKeys,
    kRows,
    kKeyBound,
    {.name = "padding_idx",
     .use = Use::kInteger,
     .axes = 0,
     .precision = Precision::kIndex,
     .may_be_negative = true},
    {"unique_keys", Use::kOutput, kPerKey, Precision::kLikeKeys},
    {"sums", Use::kOutput, kPerKey | kPerColumn, Precision::kAny},
    kCount,
});

constexpr std::array kSgdParameters = {kWeights, kTableKeys, kGrads, kRate, kPadding};

constexpr auto kAdagradParameters =
    std::to_array<Parameter>({kWeights,
                              {"state", Use::kUpdate, kTable, Precision::kWide},
                              kTableKeys,
                              kGrads,
                              kRate,
                              kPadding});

constexpr auto kAdamParameters = std::to_array<Parameter>({
    kWeights,
    {"m", Use::kUpdate, kTable, Precision::kWide},
    {"v", Use::kUpdate, kTable, Precision::kWide},
    kTableKeys,
    kGrads,
    {"step", Use::kOptionalInput, 0, Precision::kNumber, "a step of at least"},
    kRate,
    kPadding,
});

constexpr Option kRateOption = {"lr", kNoDefault, 0};
constexpr std::array kSgdOptions = {kRateOption};
constexpr std::array kAdagradOptions = {kRateOption, Option{"eps", SparseAdagradArgs().eps, 0}};
constexpr std::array kAdamOptions = {
    Option{"step", kNoDefault, 1}, kRateOption, Option{"beta1", SparseAdamArgs().betas[0], 0, 1},
    Option{"beta2", SparseAdamArgs().betas[1], 0, 1}, Option{"eps", SparseAdamArgs().eps, 0}};

constexpr Reduces kByKey = Reduces::kByKey;

}  // namespace

constinit const Op kUnique = {"unique", kUniqueParameters, {}, 0, kByKey, unique};
constinit const Op kSegmentSum = {"segment_sum", kSegmentParameters, {}, 0, kByKey, sum_segments};
constinit const Op kDedupSum = {"dedup_sum", kDedupParameters, {}, 1, kByKey, dedup_sum};
constinit const Op kSparseSgd = {"sparse_sgd", kSgdParameters, kSgdOptions, 0, kByKey, sgd};
constinit const Op kSparseAdagrad = {
    "sparse_adagrad", kAdagradParameters, kAdagradOptions, 0, kByKey, adagrad};
constinit const Op kSparseAdam = {"sparse_adam", kAdamParameters, kAdamOptions, 0, kByKey, adam};

}  // namespace rowjit::ir
