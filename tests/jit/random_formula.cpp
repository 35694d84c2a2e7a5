// Each step is defined for all finite arguments, and is not much larger than they are. Random
// numbers are drawn in statements of their own, so that every compiler makes the same formulas.
#include "tests/jit/random_formula.hpp"

#include <algorithm>
#include <deque>
#include <memory>
#include <vector>

#include "ir/user/cast.hpp"
#include "ir/user/grad.hpp"
#include "ir/user/op.hpp"
#include "tests/support/cases.hpp"

namespace rowjit::test {
namespace {

using namespace ir;

constexpr auto kParameters = std::to_array<Parameter>({
    {"x", Use::kInput, kPerElement, Precision::kAny},
    {"z", Use::kInput, kPerElement, Precision::kReal},
    {"keep", Use::kInput, kPerElement, Precision::kBoolean},
    {"w", Use::kInput, kPerColumn, Precision::kReal},
    {"r", Use::kInput, kPerRow, Precision::kReal},
    {"s", Use::kInput, 0, Precision::kAny},
    {"column_mask", Use::kInput, kPerColumn, Precision::kBoolean},
    {"row_mask", Use::kInput, kPerRow, Precision::kBoolean},
    {"n", Use::kInput, kPerRow, Precision::kKey},
    {"y", Use::kOutput, kPerElement, Precision::kAny},
    {"other", Use::kOutput, kPerElement, Precision::kAny},
    {"by_row", Use::kOutput, kPerRow, Precision::kAny},
    {"by_column", Use::kOutput, kPerColumn, Precision::kAny},
    {"total", Use::kOutput, 0, Precision::kAny},
});

constexpr auto kGroupedParameters = std::to_array<Parameter>({
    {"x", Use::kInput, kPerElement, Precision::kAny},
    {"z", Use::kInput, kPerElement, Precision::kAny},
    {"keep", Use::kInput, kPerElement, Precision::kBoolean},
    {"w", Use::kInput, kPerRow, Precision::kAny, {}, Shape::kChannels},
    {"r", Use::kInput, kPerRow, Precision::kAny, {}, Shape::kGroups},
    {"s", Use::kInput, 0, Precision::kAny},
    {"y", Use::kOutput, kPerElement, Precision::kAny},
    {"other", Use::kOutput, kPerElement, Precision::kAny},
    {"by_group", Use::kOutput, kPerRow, Precision::kAny, {}, Shape::kGroups},
    {"by_channel", Use::kOutput, kPerRow, Precision::kAny, {}, Shape::kChannels},
    {"total", Use::kOutput, 0, Precision::kAny},
});

constexpr std::array kOptions = {Option{.name = "groups",
                                        .usual = 2,
                                        .min = 1,
                                        .kind = OptionKind::kInteger,
                                        .role = Role::kGroups},
                                 Option{"k", 0.3, 0}};

constexpr std::array kCastDTypes = {DType::f32, DType::f16, DType::bf16,
                                    DType::i8,  DType::i32, DType::i64};

struct RandomOp : Op {
  Recipe recipe;
};

class Generator {
 public:
  explicit Generator(Formula& op)
      : op_(op),
        recipe_(static_cast<const RandomOp&>(op.op()).recipe),
        grouped_(recipe_.reduces == Reduces::kByGroup),
        as_users_(recipe_.purpose != Purpose::kAnyNodes),
        rows_(op.builder().program().row_axes()),
        random_(recipe_.seed) {}

  void generate() {
    if (recipe_.limited) op_.limit(position());
    for (const char* name : {"x", "z", "w", "r", "s"}) values_.push_back(op_.input(name));
    unused_ = {values_[0]};
    weight_ = !grouped_ && one_in(3) ? reduced_weight() : values_[2];
    if (weight_.id != values_[2].id) unused_.push_back(weight_);
    const int crowded_step = static_cast<int>(random_.below(recipe_.steps));
    for (int step = 0; step < recipe_.steps; ++step) {
      const Value a = take();
      const Value next = step == crowded_step && recipe_.crowd > 0 ? crowd(a)
                         : one_in(3)                               ? reduction(a)
                                                                   : element_wise(a);
      values_.push_back(next);
      unused_.push_back(next);
    }
    recipe_.purpose == Purpose::kIdentities ? store_identities() : store();
  }

 private:
  bool one_in(int count) { return random_.below(count) == 0; }
  template <class Items>
  auto any_of(const Items& items) {
    return std::data(items)[random_.below(std::ssize(items))];
  }
  Value any() { return any_of(values_); }
  double number() { return any_of(std::array{0.0, 1.0, -1.0, 0.5, 2.0, 0.1, -0.7, 1.0 / 3}); }
  AxisSet varies(Value value) { return op_.builder().program()[value.id].varies; }

  /// Mostly one that nothing uses yet, so that chains grow long and little is dead.
  Value take() {
    if (unused_.empty() || one_in(4)) return any();
    const auto chosen = unused_.begin() + random_.below(std::ssize(unused_));
    const Value value = *chosen;
    unused_.erase(chosen);
    return value;
  }

  /// As a value for each element.
  Value spread(Value a) { return varies(a) == (rows_ | kPerColumn) ? a : a + values_[one_in(2)]; }

  /// Exact in f32, and sometimes outside the row.
  Value position() {
    const Value n = op_.input("n");
    switch (random_.below(6)) {
      case 0:
        return op_.row_length() - n;
      case 1:
        return n * 0.5;
      case 2:
        return op_.row_length() - 2;
      case 3:
        return n - op_.index(kPerRow);
      default:
        return n;
    }
  }

  Value mask() {
    const Value a = any(), b = one_in(2) ? any() : Value(number());
    switch (random_.below(grouped_ ? 7 : as_users_ ? 9 : 11)) {
      case 0:
        return a < b;
      case 1:
        return a >= b;
      case 2:
        return values_[0] == values_[1];
      case 3:
        return !mask();
      case 4:
        return (a < b) & mask();
      case 5:
        return (a <= b) | mask();
      case 6:
        return op_.input("keep");
      case 7:
        return op_.input("column_mask");
      case 8:
        return op_.input("row_mask");
      case 9:
        return before(position());
      default:
        return at(position());
    }
  }

  Value function(Value a) {
    using enum Opcode;
    const Opcode opcode =
        any_of(std::array{kTanh, kSigmoid, kErf, kLog1p, kExpm1, kFloor, kRound, kPow});
    if (opcode != kPow)
      return apply(opcode, {opcode == kLog1p ? a * a : opcode == kExpm1 ? 1 - abs(a) : a});
    const Value power = one_in(2) ? Value(0.7) : apply(kTanh, {any()});
    return apply(kPow, {abs(a) + 0.5, power});
  }

  /// For a gradient, random_op makes a cast of the rounding, as only a Definition may hold one.
  Value cast(Value a) {
    const DType dtype = any_of(kCastDTypes);
    if (recipe_.purpose == Purpose::kGradient) return rounded(a * 64, DType::f32) * (1.0 / 64);
    return is_float(dtype) ? spell_cast(a, dtype) : spell_cast(a * 64, dtype) * (1.0 / 64);
  }

  Value element_wise(Value a) {
    const Value other = one_in(3) ? take() : any();
    const Value b = one_in(5) ? (one_in(3) ? op_.option("k") : Value(number())) : other;
    const Value c = any();
    switch (random_.below(grouped_ || as_users_ ? 16 : 17)) {
      case 0:
        return a + b;
      case 1:
        return b - a;
      case 2:
        return a * b;
      case 3:
        return a * b + c;
      case 4:
        return c - a * b;
      case 5:
        return a * b - c;
      case 6:
        return fma(a, b, -c);
      case 7:
        return b / (abs(a) + 0.75);
      case 8:
        return sqrt(a * a + op_.option("k"));
      case 9:
        return one_in(2) ? exp(1 - abs(a)) : function(a);
      case 10:
        return one_in(2) ? log(abs(a) + 0.5) : function(a);
      case 11:
        return maximum(a, b);
      case 12:
        return -a;
      case 13:
        return as_users_ && one_in(2) ? b * a + number() : cast(a);
      case 14:
        return select(mask(), a, b);
      case 15:
        return select(mask(), b, a);
      default: {
        const char* const name = one_in(3) ? "w" : "x";
        return a + op_.pick(name, position());
      }
    }
  }

  Value reduction(Value a) {
    // Without a limit or groups, what is reduced may be the same all along the row, or in each row.
    const Value x = recipe_.limited || grouped_ || !one_in(4) ? spread(a) : a;
    const AxisSet axes = grouped_ && one_in(2) ? kPerColumn | kPerChannel : kPerColumn;
    switch (random_.below(recipe_.limited ? 6 : 9)) {
      case 0:
        return mean(x, axes);
      case 1:
        return sum(x * spread(any())) / (op_.row_length() + 1);
      case 2:
        return one_in(2) ? maximum(max(x), -2) : beside_its_maximum(x);
      case 3:
      case 4:
        return exponentials(one_in(2) ? x : select(mask(), x, -ir::kInfinity));
      case 5:
        return mean(row_value(x),
                    grouped_ ? any_of(std::array{kPerRow, kPerChannel, rows_}) : rows_);
      case 6:
        if (!grouped_) return mean(spread(x), rows_);
        [[fallthrough]];
      default: {
        const Value eps = one_in(2) ? op_.option("k") : one_in(2) ? abs(values_[4]) + 0.125 : 0.01;
        const Moments all = one_in(3) ? raw_moments(x, eps) : moments(x, eps, axes);
        if (one_in(2)) values_.push_back(one_in(2) ? all.mean : all.rstd * 0.25);
        return all.normalized;
      }
    }
  }

  /// Compares elements with their maximum a stage later than that was found.
  Value beside_its_maximum(Value x) {
    return select(x == max(x), mean(row_value(maximum(max(x), -2)), rows_), x);
  }

  /// A value for each column that needs a reduction along them.
  Value reduced_weight() {
    const Value a = values_[2] * 0.7 + values_[4];
    switch (random_.below(recipe_.limited ? 2 : 4)) {
      case 0:
        return exponentials(a);
      case 1:
        return a - max(a);
      case 2:
        return moments(a, op_.option("k")).normalized;
      default:
        return raw_moments(a, op_.option("k")).normalized;
    }
  }

  Value exponentials(Value x) {
    const auto [top, total] = exp_sum(x);
    if (one_in(3)) values_.push_back(top);
    if (one_in(2)) return select(total == 0, 0, top + log(total));
    return exp(x - top) * select(total == 0, 0, 1 / total);
  }

  Value row_value(Value a) { return varies(a) == rows_ ? a : mean(spread(a)); }

  /// Each is used once on the way up and again on the way down, so none can be dropped in between.
  Value crowd(Value a) {
    const Value x = one_in(4) ? row_value(a) : spread(a);
    std::vector<Value> values, masks;
    Value all = any();
    for (int i = 0; i < recipe_.crowd; ++i) {
      values.push_back(fma(x, i / 64.0, any()));
      masks.push_back(values_[varies(x) == rows_ ? 3 : 0] < i / 32.0 - 0.75);
      all = all + select(masks.back(), values.back(), 0.125);
    }
    Value y = all / recipe_.crowd;
    for (int i = recipe_.crowd - 1; i >= 0; --i)
      y = select(masks[i], y * 0.5, values[i] - y * 0.25);
    for (int i = 0, sums = one_in(2) ? recipe_.crowd / 2 : 0; i < sums; ++i)
      y = y + row_value(values[i]) * 0.125;
    return y;
  }

  void store() {
    Value y = unused_.back();
    for (const Value value : std::span(unused_).first(unused_.size() - 1)) y = y * 0.5 + value;
    const Value padding = one_in(2) ? row_value(any()) : Value(number());
    op_.output("y", y, padding);
    op_.output("other", any());
    const Value by_row = row_value(any()), by_column = spread(any()), total = row_value(any());
    op_.output("total", sum(total, rows_) * values_[4]);
    if (grouped_) {
      op_.output("by_group", sum(by_row, kPerChannel) + values_[3]);
      op_.output("by_channel", sum(sum(by_column), kPerRow) * values_[2]);
    } else {
      op_.output("by_row", by_row);
      if (op_.has("by_column")) op_.output("by_column", sum(by_column, rows_) + weight_);
    }
  }

  void store_identities() {
    Value by_element = 0, by_row = 0;
    const auto miss = [](Value holds) { return select(holds, 0, 1); };
    for (const Value a : {unused_.back(), any(), one_in(2) ? op_.option("k") * 0.7 : any()}) {
      // The same value for each element, whatever it varies over.
      const Value each = select(values_[0] < -9, values_[0], a);
      const Value top = one_in(2) ? max(a) : exp_sum(a).top;
      const Value late = sum(max(each), rows_);
      const Value found = max(select((each == top) & (late == late), 1, 0));
      by_element = by_element + miss(each <= top) + miss(found == 1);
      by_row = by_row + miss(max(each) == top);
    }
    op_.output("y", by_element);
    op_.output("other", by_element + by_row);
    op_.output("by_row", by_row);
    op_.output("total", sum(by_row, rows_));
    if (op_.has("by_column")) op_.output("by_column", sum(by_element, rows_));
  }

  Formula& op_;
  const Recipe& recipe_;
  bool grouped_, as_users_;
  AxisSet rows_;
  Random random_;
  std::vector<Value> values_;  // The first are x, z, w, r and s.
  std::vector<Value> unused_;
  Value weight_ = 0;
};

}  // namespace

const Op& random_op(const Recipe& recipe) {
  static std::deque<RandomOp> ops;
  const std::span<const Parameter> parameters = recipe.reduces == Reduces::kByGroup
                                                    ? std::span<const Parameter>(kGroupedParameters)
                                                    : kParameters;
  const auto formula = [](Formula& op) { Generator(op).generate(); };
  Op& op = ops.emplace_back(
      Op{"random", parameters, kOptions, 0, recipe.reduces, formula, recipe.flushes}, recipe);
  Signature signature;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Precision precision = parameters[i].precision;
    if (parameters[i].name == "by_column") continue;
    if (precision == Precision::kKey && recipe.purpose == Purpose::kGradient) continue;
    signature[i] = precision == Precision::kBoolean ? DType::boolean
                   : precision == Precision::kKey   ? DType::i64
                                                    : DType::f32;
  }
  Program program = build_program(op, signature);
  op.sums_rows = sums_rows(program);
  if (recipe.purpose != Purpose::kGradient) return op;
  std::uint64_t turn = recipe.seed;
  for (Node& node : program.nodes) {
    if (node.opcode != Opcode::kRoundF32) continue;
    node.opcode = Opcode::kCast;
    node.index = static_cast<int>(kCastDTypes[turn++ % kCastDTypes.size()]);
  }
  static std::vector<std::shared_ptr<UserOp>> backward_ops;
  const Definition forward = finish({"random",
                                     recipe.reduces == Reduces::kOneAxis,
                                     {kOptions[0].usual, kOptions[1].usual},
                                     program});
  return backward_ops
      .emplace_back(std::make_shared<UserOp>(grad(forward, {"y", "total"}, {}, {}), ""))
      ->op;
}

}  // namespace rowjit::test
