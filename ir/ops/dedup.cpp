// The ops that find equal keys, and those that sum their rows and update a table.
#include "ir/ops/table.hpp"

namespace rowjit::ir {
namespace {

/// No other negative key is padding: half of all 64-bit hashes are negative.
Value is_padding(Formula& op, Value keys) {
  return op.is_set("padding_idx") ? (keys == -1) | (keys == op.integer("padding_idx")) : keys == -1;
}

std::optional<Value> key_bound(Formula& op) {
  return op.is_set("key_bound") ? std::optional(op.integer("key_bound")) : std::nullopt;
}

/// Integers are compared as signed, so a u64 from 2^63 up looks negative. Only all ones, -1, is.
Value is_below(Formula& op, std::string_view name, Value bound) {
  const Value keys = op.input(name);
  return op.dtype(name) == DType::u64 ? (keys >= -1) & (keys < bound) : keys < bound;
}

/// Keys of 8 or 16 bits without a sign need no promise to be found by index.
Value bound_hint(Formula& op) {
  const DType dtype = op.dtype("keys");
  return key_bound(op).value_or(dtype == DType::u8 ? 0x100 : dtype == DType::u16 ? 0x10000 : 0);
}

void unique(Formula& op) {
  const Value keys = op.input("keys");
  const std::optional<Value> bound = key_bound(op);
  if (bound) op.require("keys", is_below(op, "keys", *bound), *bound);
  const Value all = apply(Opcode::kEqual, {keys, keys});
  const Groups groups = group(keys, all, bound_hint(op), op.is_set("sorted"));
  op.output("values", groups.key, -1);
  op.output("inverse", groups.inverse, -1);
  op.output("counts", groups.members, 0);
  op.output("first", groups.first, -1);
  op.output("count", groups.distinct, 0);
}

void sum_segments(Formula& op) {
  const Value ids = op.input("ids");
  op.require("ids", is_below(op, "ids", op.entries()), op.entries());
  const Groups groups = group(ids, ids >= 0, op.entries());
  if (!op.has("sums")) return;
  op.clear("sums");
  op.scatter("sums", groups.key, segment_sum(groups, op.input("rows")));
}

/// The row that each key adds to its sum.
Value row_of_key(Formula& op, std::string_view name, Value padding) {
  const Value rows = op.input(name);
  if (!op.has("offsets")) {
    if (op.has("weights") || op.is_set("mean"))
      op.refuse(op.has("weights") ? "weights" : "mean", "expected it only with offsets, got none");
    return rows;
  }
  const Value bags = op.bags("offsets"), row = of_bag(bags, rows);
  if (!op.is_set("mean")) return row * op.input_or("weights", 1);
  if (op.has("weights")) op.refuse("weights", "expected weights or mean, got both");
  return row * of_bag(bags, 1 / count_in_bag(bags, !padding));
}

void dedup_sum(Formula& op) {
  const Value keys = op.input("keys"), padding = is_padding(op, keys);
  const Value rows = row_of_key(op, "rows", padding);
  const std::optional<Value> bound = key_bound(op);
  if (bound) op.require("keys", is_below(op, "keys", *bound) | padding, *bound);
  const Groups groups = group(keys, !padding, bound_hint(op), op.is_set("sorted"));
  op.output("unique_keys", groups.key, -1);
  op.output("sums", segment_sum(groups, rows));
  op.output("count", groups.distinct, 0);
}

struct Gradient {
  Value key, g;
};

Gradient summed_gradient(Formula& op) {
  const Value keys = op.input("keys"), padding = is_padding(op, keys);
  const Value grads = row_of_key(op, "grads", padding);
  op.require("keys", ((keys >= 0) & (keys < op.entries())) | padding, op.entries());
  const Groups groups = group(keys, !padding, op.entries());
  return {groups.key, segment_sum(groups, grads)};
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

/// 0 for a row without columns.
Value mean_square(Formula& op, Value g) { return sum(g * g) * (1 / maximum(op.row_length(), 1)); }

void adagrad(Formula& op) {
  const Value lr = learning_rate(op);
  const auto [key, g] = summed_gradient(op);
  const bool rowwise = op.is_set("rowwise");
  const Value state = op.gather("state", key) + (rowwise ? mean_square(op, g) : g * g);
  const Value root = sqrt(state) + op.option("eps");
  op.scatter("state", key, state);
  op.scatter("table", key, op.gather("table", key) - lr * (rowwise ? g * (1 / root) : g / root));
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
constexpr Parameter kUpdated = {"table", Use::kUpdate, kTable, Precision::kAny};
constexpr Parameter kOffsets = {"offsets",       Use::kOptionalInput,           kPerBag,
                                Precision::kKey, "numbers in order, from 0 to", Shape::kOffsets};
constexpr Parameter kWeights = {"weights", Use::kOptionalInput, kPerRow, Precision::kAny};
constexpr Parameter kCount = {"count", Use::kOutput, 0, Precision::kIndex};

constexpr Option optional_integer(std::string_view name, double min, Role role = Role::kNone) {
  return {.name = name, .min = min, .in_key = true, .fixed = true, .role = role};
}

constexpr Option kKeyBound = optional_integer("key_bound", 0);
constexpr Option kPadding = optional_integer("padding_idx", 0);
constexpr Option kRate = {
    .name = "lr", .min = 0, .required = true, .expects = "a finite number of at least"};
constexpr Option kStep = {
    .name = "step", .min = 1, .required = true, .expects = "a step of at least"};
constexpr Option kDenominatorEps = {.name = "eps", .min = 0};

constexpr std::tuple kUniqueTable = {
    Field{&UniqueArgs::keys, kKeys},
    Field{&UniqueArgs::key_bound, kKeyBound},
    Field{&UniqueArgs::sorted, Option{"sorted"}},
    Field{&UniqueArgs::values, Parameter{"values", Use::kOutput, kPerKey, Precision::kLikeKeys}},
    Field{&UniqueArgs::inverse, Parameter{"inverse", Use::kOutput, kPerRow, Precision::kIndex}},
    Field{&UniqueArgs::counts, Parameter{"counts", Use::kOutput, kPerKey, Precision::kIndex}},
    Field{&UniqueArgs::first, Parameter{"first", Use::kOutput, kPerKey, Precision::kIndex}},
    Field{&UniqueArgs::count, kCount},
};

constexpr std::tuple kSegmentTable = {
    Field{&SegmentSumArgs::rows, kRows},
    Field{&SegmentSumArgs::ids,
          Parameter{"ids", Use::kInput, kPerRow, Precision::kKey, "ids below"}},
    Field{&SegmentSumArgs::segments, optional_integer("segments", 0, Role::kEntries)},
    Field{&SegmentSumArgs::sums, Parameter{"sums", Use::kOutput, kTable, Precision::kAny}},
};

constexpr std::tuple kDedupTable = {
    Field{&DedupSumArgs::keys, kKeys},
    Field{&DedupSumArgs::rows, kRows},
    Field{&DedupSumArgs::key_bound, kKeyBound},
    Field{&DedupSumArgs::padding_idx, optional_integer("padding_idx", -kInfinity)},
    Field{&DedupSumArgs::offsets, kOffsets},
    Field{&DedupSumArgs::weights, kWeights},
    Field{&DedupSumArgs::mean, Option{"mean"}},
    Field{&DedupSumArgs::sorted, Option{"sorted"}},
    Field{&DedupSumArgs::unique_keys,
          Parameter{"unique_keys", Use::kOutput, kPerKey, Precision::kLikeKeys}},
    Field{&DedupSumArgs::sums,
          Parameter{"sums", Use::kOutput, kPerKey | kPerColumn, Precision::kAny}},
    Field{&DedupSumArgs::count, kCount},
};

constexpr std::tuple kSgdTable = {
    Field{&SparseSgdArgs::table, kUpdated},       Field{&SparseSgdArgs::keys, kTableKeys},
    Field{&SparseSgdArgs::grads, kGrads},         Field{&SparseSgdArgs::lr, kRate},
    Field{&SparseSgdArgs::padding_idx, kPadding}, Field{&SparseSgdArgs::offsets, kOffsets},
    Field{&SparseSgdArgs::weights, kWeights},     Field{&SparseSgdArgs::mean, Option{"mean"}},
};

constexpr std::tuple kAdagradTable = {
    Field{&SparseAdagradArgs::table, kUpdated},
    Field{&SparseAdagradArgs::state,
          Parameter{"state", Use::kUpdate, kTable, Precision::kWide, {}, Shape::kRowwise}},
    Field{&SparseAdagradArgs::keys, kTableKeys},
    Field{&SparseAdagradArgs::grads, kGrads},
    Field{&SparseAdagradArgs::lr, kRate},
    Field{&SparseAdagradArgs::eps, kDenominatorEps},
    Field{&SparseAdagradArgs::padding_idx, kPadding},
    Field{&SparseAdagradArgs::offsets, kOffsets},
    Field{&SparseAdagradArgs::weights, kWeights},
    Field{&SparseAdagradArgs::mean, Option{"mean"}},
    ImpliedFlag{{.name = "rowwise", .role = Role::kRowwise}},
};

constexpr std::tuple kAdamTable = {
    Field{&SparseAdamArgs::table, kUpdated},
    Field{&SparseAdamArgs::m, Parameter{"m", Use::kUpdate, kTable, Precision::kWide}},
    Field{&SparseAdamArgs::v, Parameter{"v", Use::kUpdate, kTable, Precision::kWide}},
    Field{&SparseAdamArgs::keys, kTableKeys},
    Field{&SparseAdamArgs::grads, kGrads},
    Field{&SparseAdamArgs::step, kStep},
    Field{&SparseAdamArgs::lr, kRate},
    Field{&SparseAdamArgs::betas, Option{.name = "beta1", .min = 0, .below = 1}, 0},
    Field{&SparseAdamArgs::betas, Option{.name = "beta2", .min = 0, .below = 1}, 1},
    Field{&SparseAdamArgs::eps, kDenominatorEps},
    Field{&SparseAdamArgs::padding_idx, kPadding},
    Field{&SparseAdamArgs::offsets, kOffsets},
    Field{&SparseAdamArgs::weights, kWeights},
    Field{&SparseAdamArgs::mean, Option{"mean"}},
};

constexpr Op by_key(std::string_view name, void (*formula)(Formula&)) {
  return {.name = name, .reduces = Reduces::kByKey, .formula = formula};
}

}  // namespace

constinit const BuiltInOp<UniqueArgs> kUnique =
    make_op<kUniqueTable>(by_key("unique", unique), "keys");
constinit const BuiltInOp<SegmentSumArgs> kSegmentSum =
    make_op<kSegmentTable>(by_key("segment_sum", sum_segments), "rows");
constinit const BuiltInOp<DedupSumArgs> kDedupSum =
    make_op<kDedupTable>(by_key("dedup_sum", dedup_sum), "rows");
constinit const BuiltInOp<SparseSgdArgs> kSparseSgd =
    make_op<kSgdTable>(by_key("sparse_sgd", sgd), "table");
constinit const BuiltInOp<SparseAdagradArgs> kSparseAdagrad =
    make_op<kAdagradTable>(by_key("sparse_adagrad", adagrad), "table");
constinit const BuiltInOp<SparseAdamArgs> kSparseAdam =
    make_op<kAdamTable>(by_key("sparse_adam", adam), "table");

}  // namespace rowjit::ir
