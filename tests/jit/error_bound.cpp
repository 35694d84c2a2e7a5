// A running error analysis: each node gets the errors of its arguments, magnified, and its own.
#include "tests/jit/error_bound.hpp"

#include <cmath>
#include <stdexcept>

#include "ir/own/definition.hpp"

namespace rowjit::test {
namespace {

using ir::kInfinity;
using ir::Node;
using ir::Opcode;
using ir::Value;

constexpr double kUnit = 0x1p-24;   // Of one rounding.
constexpr double kTiny = 0x1p-126;  // What underflow may lose.
// Roundings in exp and log, as their own test allows.
constexpr double kExpUnits = 8.4, kLogUnits = 3.4;
// The longest chains of additions: see size_class.hpp, and kRowsPerPartial.
constexpr double kChainAlongRow = 48, kChainAcrossRows = 96;

/// The error of a bool is a bool: whether a kernel may get the opposite.
struct Bounded {
  Value value = 0, error = 0;
};

Value rounding(Value value, double units = 1) { return abs(value) * (units * kUnit) + kTiny; }
Value at_most(Value a, double b) { return select(a < b, a, b); }

/// The error of 1 / x, as a share of it.
Value inverse_error(const Bounded& x) { return x.error / maximum(abs(x.value) - x.error, 0); }

Value product_error(const Bounded& a, const Bounded& b) {
  return abs(a.value) * b.error + (abs(b.value) + b.error) * a.error;
}

Value exp_error(const Bounded& x) {
  const Value most = exp(x.value + x.error);
  return select(x.value == -kInfinity, 0, most * x.error + rounding(most, kExpUnits));
}

class Analysis {
 public:
  explicit Analysis(const ir::Program& program) : old_(program), builder_(program) {}

  ir::Program run() {
    for (const Node& node : old_.nodes) {
      if (node.opcode == Opcode::kStore || node.opcode == Opcode::kPad) {
        values_.push_back(copy_node(builder_, node, errors_));
        errors_.emplace_back(0);
      } else {
        values_.push_back(copy_node(builder_, node, values_));
        errors_.push_back(error_of(node, values_.back()));
      }
    }
    return builder_.release();
  }

 private:
  Value constant(double number) { return {builder_, builder_.id_of(number)}; }

  [[nodiscard]] Bounded argument(const Node& node, int i) const {
    const ir::NodeId id = node.args[i];
    return id == ir::kNoNode ? Bounded() : Bounded{values_[id], errors_[id]};
  }

  /// The roundings that a term of a sum can meet.
  Value chain(ir::AxisSet axes) {
    const double along = (axes & old_.column_axes()) != 0 ? kChainAlongRow : 0;
    const double across = (axes & old_.row_axes()) != 0 ? kChainAcrossRows : 0;
    return at_most(builder_.count(axes), along + across) * kUnit;
  }

  Value sum_error(const Bounded& x, ir::AxisSet axes) {
    return sum(x.error + (abs(x.value) + x.error) * chain(axes), axes);
  }

  static Value max_error(const Bounded& x, ir::AxisSet axes) {
    return maximum(max(select(x.value == x.value, x.error, kInfinity), axes), 0);
  }

  Value total_error(const Node& source) {
    const Bounded x = argument(source, 0);
    const Value shifted = x.value - exp_sum(x.value, source.axes).top;
    const Value error = x.error + max_error(x, source.axes) + rounding(shifted);
    return sum_error({exp(shifted), exp_error({shifted, error})}, source.axes);
  }

  // To first order, and so only where the errors are small beside the deviation. A kernel sums
  // about a pivot that is at most 1.2 deviations off, which makes the squares 2.5 times the
  // variance.
  Value moments_error(Opcode part, const Node& source, Value all) {
    const Bounded x = argument(source, 0), eps = argument(source, 1);
    const Value size = abs(apply(Opcode::kNormalized, {all})), rstd = apply(Opcode::kRstd, {all});
    const Value own = chain(source.axes) + 4 * kUnit, scaled = x.error * rstd;
    const bool centered = source.opcode == Opcode::kMoments;
    const Value of_mean = centered ? mean(scaled, source.axes) + 2 * own : constant(0);
    const Value of_rstd =
        mean((size + scaled) * scaled, source.axes) + eps.error * rstd * rstd + 3 * own;
    Value error = scaled + of_mean + (size + 2) * of_rstd;
    if (part == Opcode::kRstd) error = of_rstd * rstd;
    if (part == Opcode::kMean) error = of_mean / rstd + rounding(apply(part, {all}), 2);
    return select(of_rstd < 0.01, error * 1.05, kInfinity);
  }

  Value error_of(const Node& node, Value value) {
    const Bounded a = argument(node, 0), b = argument(node, 1), c = argument(node, 2);
    switch (node.opcode) {
      case Opcode::kConstant:
        return constant(std::isinf(node.number) ? 0 : std::abs(node.number - float(node.number)));
      case Opcode::kScalar:
        return rounding(value);
      case Opcode::kNeg:
      case Opcode::kAbs:
      case Opcode::kNot:
        return a.error;
      case Opcode::kSqrt:
        return value - sqrt(maximum(a.value - a.error, 0)) +
               select(a.value < a.error, sqrt(a.error), 0) + rounding(value);
      case Opcode::kExp:
        return exp_error(a);
      case Opcode::kLog:
        return inverse_error(a) + rounding(value, kLogUnits);
      case Opcode::kAdd:
      case Opcode::kSub:
        return a.error + b.error + rounding(value);
      case Opcode::kMul:
        return product_error(a, b) + rounding(value);
      case Opcode::kFma:
        return product_error(a, b) + c.error + rounding(value);
      case Opcode::kDiv:
        return (a.error + abs(value) * b.error) / maximum(abs(b.value) - b.error, 0) +
               rounding(value);
      case Opcode::kMaximum:
        return maximum(a.error, b.error);
      case Opcode::kLess:
      case Opcode::kLessEqual:
      case Opcode::kEqual: {
        const Value gap = abs(a.value - b.value);
        return (gap == gap) & !(gap >= a.error + b.error);
      }
      case Opcode::kAnd:
      case Opcode::kOr:
        return a.error | b.error;
      case Opcode::kBefore:
      case Opcode::kAt:
        return constant(0) < 0;
      case Opcode::kSelect:
        return select(a.error, abs(b.value - c.value) + maximum(b.error, c.error),
                      select(a.value, b.error, c.error));
      case Opcode::kRoundF32:
      case Opcode::kRoundF16:
      case Opcode::kRoundBf16:
        return maximum(apply(node.opcode, {a.value + a.error}) - value,
                       value - apply(node.opcode, {a.value - a.error}));
      case Opcode::kSum:
        return sum_error(a, node.axes);
      case Opcode::kMax:
        return max_error(a, node.axes);
      case Opcode::kTop:
        return max_error(argument(old_[node.args[0]], 0), old_[node.args[0]].axes);
      case Opcode::kTotal:
        return total_error(old_[node.args[0]]);
      case Opcode::kNormalized:
      case Opcode::kMean:
      case Opcode::kRstd:
        return moments_error(node.opcode, old_[node.args[0]], a.value);
      case Opcode::kLoad:
      case Opcode::kPick:
      case Opcode::kCount:
      case Opcode::kIndex:
      case Opcode::kLimit:
      case Opcode::kMoments:
      case Opcode::kRawMoments:
      case Opcode::kExpSum:
        return constant(0);
      default:
        throw std::logic_error("no error bound for " + std::string(info(node.opcode).name));
    }
  }

  const ir::Program& old_;
  ir::Builder builder_;
  std::vector<Value> values_, errors_;
};

}  // namespace

ir::Program error_bound(const ir::Program& program) { return Analysis(program).run(); }

}  // namespace rowjit::test
