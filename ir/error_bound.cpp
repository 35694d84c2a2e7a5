// A running error analysis: each node gets the errors of its arguments, magnified, and its own.
#include "ir/error_bound.hpp"

#include <cmath>
#include <limits>
#include <stdexcept>

#include "base/elements.hpp"
#include "ir/ordering.hpp"
#include "ir/user/definition.hpp"

namespace rowjit::ir {
namespace {

/// What the errors of a precision hang on.
struct Rounding {
  double unit;      ///< Of one rounding. In f64 the interpreter makes one too.
  double tiny;      ///< What underflow may lose.
  double overflow;  ///< From here on a number rounds to infinity.

  /// The error of so many roundings of a value.
  Value operator()(Value value, double units = 1) const {
    return abs(value) * (units * unit) + select(value == 0, 0, tiny);
  }
};
constexpr Rounding kRoundingF32 = {0x1p-24, 0x1p-126, 0x1p128 - 0x1p103};
constexpr Rounding kRoundingF64 = {0x1p-52, 0x1p-1022, std::numeric_limits<double>::max()};

// Roundings in exp and log, as their own test allows.
constexpr double kExpUnits = 8.4, kLogUnits = 3.4;
// The same for the composite functions. A power has them 1 + |exponent| times.
constexpr double kFunctionUnits = 8.4, kPowUnits = 16.8;
// The longest chains of additions: see size_class.hpp, and kRowsPerPartial.
constexpr double kChainAlongRow = 48, kChainAcrossRows = 96;
// A key's rows go in chains of 128 or half the width, and a GPU adds those up as a tree.
constexpr double kChainOfKey = 256;

/// The error of a bool is a bool: whether a kernel may get the opposite.
struct Bounded {
  Value value = 0, error = 0;
};

Value is_finite(Value x) { return abs(x) < kInfinity; }
/// Also where both are the same infinity.
Value distance(Value a, Value b) { return select(a == b, 0, abs(a - b)); }
Value at_most(Value a, double b) { return select(a < b, a, b); }

/// Whether a kernel has the same sign, and a zero only where this has one.
Value has_sure_sign(const Bounded& x) { return (x.error == 0) | (x.error < abs(x.value)); }

/// The error of 1 / x, as a share of it.
Value inverse_error(const Bounded& x) { return x.error / maximum(abs(x.value) - x.error, 0); }

Value product_error(const Bounded& a, const Bounded& b) {
  return abs(a.value) * b.error + (abs(b.value) + b.error) * a.error;
}

Value exp_error(const Bounded& x, const Rounding& rounding) {
  const Value most = exp(x.value + x.error);
  return select(x.value == -kInfinity, 0, most * x.error + rounding(most, kExpUnits));
}

/// How far a function that never falls can move with its argument.
Value rise(Opcode opcode, const Bounded& x, Value value) {
  return maximum(distance(apply(opcode, {x.value + x.error}), value),
                 distance(apply(opcode, {x.value - x.error}), value));
}

Value pow_error(const Bounded& a, const Bounded& b, Value value, const Rounding& rounding) {
  const auto times = [](Value x, Value y) { return apply(Opcode::kChainMul, {x, y}); };
  const Value of_log = select(a.error == 0, 0, inverse_error(a));
  const Value of_exponent =
      times(abs(b.value), of_log) + times(abs(log(abs(a.value))) + of_log, b.error);
  const Value share =
      apply(Opcode::kExpm1, {of_exponent + (1 + abs(b.value)) * kPowUnits * rounding.unit});
  return times(abs(value), share) + rounding.tiny;
}

class Analysis {
 public:
  Analysis(const Program& program, Bound bound, DType precision)
      : old_(program),
        bound_(bound),
        precision_(precision),
        rounding_(precision == DType::f64 ? kRoundingF64 : kRoundingF32),
        builder_(program) {}

  Program run() {
    for (Node node : old_.nodes) {
      if (node.opcode == Opcode::kStore || node.opcode == Opcode::kPad ||
          node.opcode == Opcode::kScatter) {
        const int last = info(node.opcode).arity() - 1;
        node.args[last] = builder_.id_of(bound_of(argument(node, last)));
        if (last > 0) node.args[0] = values_[node.args[0]].id;
        values_.push_back(builder_.make(node));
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

  [[nodiscard]] Value bound_of(const Bounded& x) const {
    if (bound_ == Bound::kDistance) return x.error;
    const double sign = bound_ == Bound::kLeast ? -1 : 1;
    return select(is_finite(x.error), x.value + sign * x.error, sign * kInfinity);
  }

  [[nodiscard]] Bounded argument(const Node& node, int i) const {
    const NodeId id = node.args[i];
    return id == kNoNode ? Bounded() : Bounded{values_[id], errors_[id]};
  }

  /// The roundings that a term of a sum can meet.
  Value chain(AxisSet axes) {
    const double along = (axes & old_.column_axes()) != 0 ? kChainAlongRow : 0;
    const double across = (axes & old_.row_axes()) != 0 ? kChainAcrossRows : 0;
    return at_most(builder_.count(axes), along + across) * rounding_.unit;
  }

  Value sum_error(const Bounded& x, AxisSet axes) {
    const Value error = sum(x.error + (abs(x.value) + x.error) * chain(axes), axes);
    // Some of the terms may overflow, though all of them cancel.
    return select(sum(abs(x.value), axes) < rounding_.overflow, error, kInfinity);
  }

  static Value max_error(const Bounded& x, AxisSet axes) {
    return distance(max(x.value + x.error, axes), max(x.value, axes));
  }

  Value total_error(const Node& source) {
    const Bounded x = argument(source, 0);
    const Value shifted = x.value - exp_sum(x.value, source.axes).top;
    const Value error = x.error + max_error(x, source.axes) + rounding_(shifted);
    return sum_error({exp(shifted), exp_error({shifted, error}, rounding_)}, source.axes);
  }

  // To first order, and so only where the errors are small beside the deviation. A kernel sums
  // about a pivot that is at most 1.2 deviations off, which makes the squares 2.5 times the
  // variance.
  Value moments_error(Opcode part, const Node& source, Value all) {
    const Bounded x = argument(source, 0), eps = argument(source, 1);
    const Value size = abs(apply(Opcode::kNormalized, {all})), rstd = apply(Opcode::kRstd, {all});
    const Value own = chain(source.axes) + 4 * rounding_.unit, scaled = x.error * rstd;
    const bool centered = source.opcode == Opcode::kMoments;
    const Value of_mean = centered ? mean(scaled, source.axes) + 2 * own : constant(0);
    const Value of_rstd =
        mean((size + scaled) * scaled, source.axes) + eps.error * rstd * rstd + 3 * own;
    Value error = scaled + of_mean + (size + 2) * of_rstd;
    if (part == Opcode::kRstd) error = of_rstd * rstd;
    if (part == Opcode::kMean) error = of_mean / rstd + rounding_(apply(part, {all}), 2);
    return select(of_rstd < 0.01, error * 1.05, kInfinity);
  }

  /// The error of a result that a kernel computes, given what it is if nothing overflows. An
  /// infinity or a NaN is exact if `is_inherited`: if it does not hang on the errors of the
  /// arguments.
  [[nodiscard]] Value within_range(Value value, Value error, Value is_inherited) const {
    // The last few units are given away, or a mask made of f32's lowest number would be unknown.
    const Value fits = (abs(value) < rounding_.overflow) &
                       (abs(value) + error < rounding_.overflow * (1 + 0x1p-20));
    return select(fits, error, select(is_inherited & !is_finite(value), 0, kInfinity));
  }

  /// The same for a reduction, which inherits the infinities and NaNs of its terms.
  [[nodiscard]] Value reduced(const Node& reduction, Value value, Value error) const {
    const Bounded x = argument(reduction, 0);
    const Value unsure = select(is_finite(x.error), 0, kInfinity);
    const Value worst = max(unsure + select(is_finite(x.value), 0, 1), reduction.axes);
    return within_range(value, error, worst == 1);
  }

  /// The reduction whose maximum `id` is, if that is of `of`.
  [[nodiscard]] const Node* maximum_of(NodeId id, NodeId of) const {
    const Node& node = old_[id];
    if (node.opcode != Opcode::kMax && node.opcode != Opcode::kTop) return nullptr;
    const Node& reduction = node.opcode == Opcode::kTop ? old_[node.args[0]] : node;
    return reduction.args[0] == of ? &reduction : nullptr;
  }

  // One value has one set of bits. So it equals itself, and an element with no rival equals the
  // maximum of its row, whatever their errors.
  Value comparison_error(const Node& node) {
    const Bounded a = argument(node, 0), b = argument(node, 1);
    const Value error = a.error + b.error, is_unknown = !is_finite(error);
    if (node.args[0] == node.args[1]) return is_unknown;
    const Value is_close = is_unknown | ((error > 0) & (abs(a.value - b.value) <= error));
    for (const int side : {0, 1}) {
      if (const Node* const reduction = maximum_of(node.args[side], node.args[1 - side]))
        return is_unknown | (is_close & (sum(select(is_close, 1, 0), reduction->axes) > 1));
    }
    return is_close;
  }

  Value part_error(const Node& part, Value value) {
    const Node& source = old_[part.args[0]];
    const Value error = part.opcode == Opcode::kTop ? max_error(argument(source, 0), source.axes)
                        : part.opcode == Opcode::kTotal
                            ? total_error(source)
                            : moments_error(part.opcode, source, values_[part.args[0]]);
    return reduced(source, value, error);
  }

  Value error_of(const Node& node, Value value) {
    const Bounded a = argument(node, 0), b = argument(node, 1), c = argument(node, 2);
    switch (node.opcode) {
      case Opcode::kConstant:
        return constant(std::isfinite(node.number)
                            ? std::abs(node.number - round_to(precision_, node.number))
                            : 0);
      case Opcode::kScalar:
      case Opcode::kCount:
        return distance(value, rounded(value, precision_));
      case Opcode::kNeg:
      case Opcode::kAbs:
      case Opcode::kNot:
        return a.error;
      case Opcode::kSqrt: {
        // NaN where a kernel's argument may be negative.
        const Value error = value - sqrt(a.value - a.error) + rounding_(value);
        return within_range(value, error, has_sure_sign(a));
      }
      case Opcode::kExp:
        return within_range(value, select(is_finite(a.error), exp_error(a, rounding_), kInfinity),
                            is_finite(a.error));
      case Opcode::kLog:
        return within_range(value, inverse_error(a) + rounding_(value, kLogUnits),
                            has_sure_sign(a));
      case Opcode::kFloor:
      case Opcode::kRound:
        return within_range(value, rise(node.opcode, a, value), is_finite(a.error));
      case Opcode::kTanh:
      case Opcode::kSigmoid:
      case Opcode::kErf:
      case Opcode::kExpm1:
      case Opcode::kLog1p: {
        const Value moved = select(is_finite(a.error), rise(node.opcode, a, value), kInfinity);
        return within_range(value, moved + rounding_(abs(value) + moved, kFunctionUnits),
                            node.opcode == Opcode::kLog1p ? has_sure_sign({a.value + 1, a.error})
                                                          : is_finite(a.error));
      }
      case Opcode::kPow: {
        // The power of a negative number hangs on whether the exponent is whole.
        const Value is_sure =
            has_sure_sign(a) & has_sure_sign(b) & ((b.error == 0) | !(a.value < 0));
        return within_range(value, select(is_sure, pow_error(a, b, value, rounding_), kInfinity),
                            is_sure);
      }
      case Opcode::kAdd:
      case Opcode::kSub:
        return within_range(value, a.error + b.error + rounding_(value),
                            is_finite(a.error + b.error));
      case Opcode::kMul:
      case Opcode::kChainMul:
        return within_range(value, product_error(a, b) + rounding_(value),
                            has_sure_sign(a) & has_sure_sign(b));
      case Opcode::kFma:
        return within_range(value, product_error(a, b) + c.error + rounding_(value),
                            has_sure_sign(a) & has_sure_sign(b) & is_finite(c.error));
      case Opcode::kDiv:
      case Opcode::kChainDiv: {
        const Value error = (a.error + abs(value) * b.error) / maximum(abs(b.value) - b.error, 0);
        return within_range(value, error + rounding_(value), has_sure_sign(a) & has_sure_sign(b));
      }
      case Opcode::kMaximum:
        return within_range(value, distance(maximum(a.value + a.error, b.value + b.error), value),
                            is_finite(a.error + b.error));
      case Opcode::kLess:
      case Opcode::kLessEqual:
      case Opcode::kEqual:
        return comparison_error(node);
      case Opcode::kAnd:
        return (a.error & (b.value | b.error)) | (b.error & a.value);
      case Opcode::kOr:
        return (a.error & ((!b.value) | b.error)) | (b.error & !a.value);
      case Opcode::kBefore:
      case Opcode::kAt:
      case Opcode::kIntLess:
      case Opcode::kIntEqual:
        return constant(0) < 0;
      case Opcode::kSelect:
        return select(a.error, distance(b.value, c.value) + maximum(b.error, c.error),
                      select(a.value, b.error, c.error));
      case Opcode::kRoundF32:
      case Opcode::kRoundF16:
      case Opcode::kRoundBf16:
        return rise(node.opcode, a, value);
      case Opcode::kSum:
        return reduced(node, value, sum_error(a, node.axes));
      case Opcode::kMax:
        return reduced(node, value, max_error(a, node.axes));
      case Opcode::kTop:
      case Opcode::kTotal:
      case Opcode::kNormalized:
      case Opcode::kMean:
      case Opcode::kRstd:
        return part_error(node, value);
      case Opcode::kSegmentSum: {
        const Value size = apply(node.opcode, {a.value, abs(b.value) + b.error});
        const Value units = kChainOfKey + builder_.count(kPerColumn) / 2;
        const Value error = apply(node.opcode, {a.value, b.error}) + size * units * rounding_.unit;
        return select(size < rounding_.overflow, error + select(size == 0, 0, rounding_.tiny),
                      kInfinity);
      }
      case Opcode::kOfBag:
        return of_bag(a.value, b.error);
      case Opcode::kCountInBag:
        return distance(value, rounded(value, precision_));
      case Opcode::kLoad:
      case Opcode::kPick:
        // A large integer is rounded on its way in.
        if (is_integer(old_.operands[node.index].dtype))
          return distance(value, rounded(value, precision_));
        return constant(0);
      case Opcode::kGather:
      case Opcode::kIndex:
        return constant(0);
      default:
        if (node.type() != Type::kFloat && node.type() != Type::kBool) return constant(0);
        throw std::logic_error("no error bound for " + std::string(info(node.opcode).name));
    }
  }

  const Program& old_;
  Bound bound_;
  DType precision_;
  Rounding rounding_;
  Builder builder_;
  std::vector<Value> values_, errors_;
};

// The masses of a Program that orders are right to so many roundings of their total.
constexpr double kMassUnits = 64;

/// Such a Program's results jump, so it is run with its shares moved each way. Where the runs
/// agree, the bound is their result.
Program bound_by_trials(const Program& program, Bound bound, double unit) {
  Builder builder(program);
  std::vector<Value> least(program.size(), kInfinity), most(program.size(), -kInfinity);
  for (const double threshold_error : {-kMassUnits * unit, kMassUnits * unit}) {
    // This also covers the thresholds in between.
    for (const double place_error : {-3 * kMassUnits * unit, 3 * kMassUnits * unit}) {
      std::vector<Value> values;
      for (NodeId id = 0; id < program.size(); ++id) {
        const Node& node = program[id];
        const auto argument = [&](int i) { return values[node.args[i]]; };
        if (node.opcode == Opcode::kMassThreshold) {
          const Value share = select(argument(2) < 1, argument(2) + threshold_error, 1);
          values.push_back(mass_threshold(argument(0), argument(1), share));
        } else if (node.opcode == Opcode::kFirstBeyond) {
          values.push_back(first_beyond(argument(0), maximum(argument(1) + place_error, 0)));
        } else if (node.opcode != Opcode::kStore) {
          values.push_back(copy_node(builder, node, values));
        } else {
          least[id] = select(argument(0) < least[id], argument(0), least[id]);
          most[id] = maximum(argument(0), most[id]);
          values.emplace_back(0);
        }
      }
    }
  }
  for (NodeId id = 0; id < program.size(); ++id) {
    if (program[id].opcode != Opcode::kStore) continue;
    const int operand = program[id].index;
    if (is_float(program.operands[operand].dtype)) {
      const Value agrees = least[id] == most[id];
      least[id] = select(agrees, least[id], -kInfinity);
      most[id] = select(agrees, most[id], kInfinity);
    }
    builder.store(operand, bound == Bound::kLeast  ? least[id]
                           : bound == Bound::kMost ? most[id]
                                                   : most[id] - least[id]);
  }
  return builder.release();
}

}  // namespace

Program error_bound(const Program& program, Bound bound, DType precision) {
  if (orders(program)) {
    return bound_by_trials(program, bound,
                           (precision == DType::f64 ? kRoundingF64 : kRoundingF32).unit);
  }
  return Analysis(program, bound, precision).run();
}

}  // namespace rowjit::ir
