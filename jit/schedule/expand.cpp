#include "jit/schedule/expand.hpp"

#include <limits>
#include <map>

#include "jit/schedule/functions.hpp"
#include "jit/schedule/lost_nan.hpp"
#include "jit/schedule/rewriter.hpp"

namespace rowjit::jit {
namespace {

using ir::apply;
using ir::kInfinity;
using ir::Node;
using ir::NodeId;
using ir::Opcode;
using ir::Value;

/// The powers of two that keep moments within the range of a precision.
struct Range {
  /// Scaled down, no sum of 2^45 squares overflows, and a row that did overflow keeps normal
  /// squares.
  double scale_down;
  /// Below this variance, squares have lost bits to underflow. Scaled up, even subnormals square
  /// well.
  double tiny_variance, scale_up;
  /// About a larger pivot no difference is small enough to underflow, so the row must be constant.
  double tiny_pivot;
  /// The reciprocal of anything between this and 1 / this is normal.
  double least_reach;
};
constexpr Range kRangeF32 = {0x1p-88, 0x1p-100, 0x1p90, 0x1p-20, 0x1p-100};
constexpr Range kRangeF64 = {0x1p-600, 0x1p-900, 0x1p700, 0x1p-350, 0x1p-900};
// A pivot that is a deviation off doubles the error of the variance. One a little further is
// redone.
constexpr double kTrustedPivot = 0.8;

/// Statistics of d = x * scale + shift, where -shift is close to the mean, so squares do not
/// cancel.
struct Measured {
  Value d, scale, shift;
  Value total, squares;  // sum(d) and sum(d^2)
  Value remainder;       // mean(d)
  Value inverse_deviation;
};

class Expander : public Rewriter<Expander> {
 public:
  Expander(const ir::Program& program, DType precision, Habits habits)
      : Rewriter(program, program),
        precision_(precision),
        habits_(habits),
        range_(precision == DType::f64 ? kRangeF64 : kRangeF32),
        limit_(program.find(Opcode::kLimit)) {}

  ir::Program run() {
    for (NodeId id = 0; id < old_.size(); ++id) {
      const Node& node = old_[id];
      if (node.type() != ir::Type::kMoments && node.type() != ir::Type::kExpSum &&
          node.opcode != Opcode::kPad && (id != limit_ || !is_mask_limit()))
        get(id);
    }
    return builder_.release();
  }

  /// `run` has been through a node's arguments before it comes to the node.
  static Needs needs(NodeId /*id*/) { return kNoNeeds; }

  Value rewrite(NodeId id) {
    const Node& node = old_[id];
    if (is_composite(node.opcode))
      return expand_function(node.opcode, get(node.args[0]), get(node.arguments().back()),
                             precision_);
    switch (node.opcode) {
      case Opcode::kMaximum: {
        const Value a = get(node.args[0]);
        return select(a == a, apply(Opcode::kLarger, {a, get(node.args[1])}), a);
      }
      case Opcode::kMul:
        if (!are_opposite_sigmoids(old_[node.args[0]], old_[node.args[1]])) return copy(node);
        return expand_sigmoid_slope(get(old_[node.args[0]].args[0]));
      case Opcode::kMax:
        return largest(node);
      case Opcode::kSum:
        return reduce(Opcode::kSum, get(node.args[0]), node);
      case Opcode::kBefore:
      case Opcode::kAt:
        return apply(node.opcode, {position(node)});
      case Opcode::kPick:
        return habits_.sweeps_pick ? builder_.make(node, {position(node)}) : copy(node);
      case Opcode::kLimit:
        return apply(Opcode::kLimit, {limit()});
      case Opcode::kStore:
        if (!is_limited(node)) return copy(node);
        return builder_.make(node, {within_limit(get(node.args[0]), padding(node.index))});
      case Opcode::kExp:
        if (!is_below_its_top(old_[node.args[0]])) return copy(node);
        return apply(Opcode::kExpNonPositive, {get(node.args[0])});
      case Opcode::kTop:
        return top(node.args[0]);
      case Opcode::kTotal: {
        const Node& source = old_[node.args[0]];
        const Value x = get(source.args[0]);
        if (habits_.totals == Totals::kBesideTop && source.axes == old_.column_axes() &&
            old_[source.args[0]].varies == old_.all_axes()) {
          return reduce(Opcode::kExpTotal, x, source);
        }
        return reduce(Opcode::kSum, apply(Opcode::kExpNonPositive, {x - top(node.args[0])}),
                      source);
      }
      case Opcode::kNormalized:
      case Opcode::kMean:
      case Opcode::kRstd:
        return part_of_moments(node);
      default:
        return copy(node);
    }
  }

 private:
  [[nodiscard]] bool are_opposite_sigmoids(const Node& a, const Node& b) const {
    const auto negates = [&](NodeId id, NodeId other) {
      return old_[id].opcode == Opcode::kNeg && old_[id].args[0] == other;
    };
    return a.opcode == Opcode::kSigmoid && b.opcode == Opcode::kSigmoid &&
           (negates(a.args[0], b.args[0]) || negates(b.args[0], a.args[0]));
  }

  [[nodiscard]] bool is_below_its_top(const Node& node) const {
    return node.opcode == Opcode::kSub && old_[node.args[1]].opcode == Opcode::kTop &&
           old_[old_[node.args[1]].args[0]].args[0] == node.args[0];
  }

  [[nodiscard]] bool is_limited(const Node& node) const {
    return limit_ != ir::kNoNode && node.varies == old_.all_axes();
  }
  /// At least -1, so that subtracting a column from it cannot overflow.
  Value position(const Node& node) { return apply(Opcode::kLarger, {-1, get(node.args[0])}); }
  Value limit() { return position(old_[limit_]); }

  /// Whether the limit is 0 where a condition holds and otherwise the row's length, and is not used
  /// to skip.
  [[nodiscard]] bool is_mask_limit() const {
    const Node& choice = old_[old_[limit_].args[0]];
    if (habits_.skips || choice.opcode != Opcode::kSelect) return false;
    const Node &none = old_[choice.args[1]], &all = old_[choice.args[2]];
    return none.opcode == Opcode::kConstant && none.number == 0 && all.opcode == Opcode::kCount &&
           all.axes == old_.column_axes();
  }

  Value within_limit(Value x, Value otherwise) {
    if (!is_mask_limit()) return select(before(limit()), x, otherwise);
    return select(get(old_[old_[limit_].args[0]].args[0]), otherwise, x);
  }

  Value padding(int operand) {
    for (const Node& node : old_.nodes) {
      if (node.opcode == Opcode::kPad && node.index == operand) return get(node.args[0]);
    }
    return 0;
  }

  /// The row axes of a reduction that also runs along the rows.
  [[nodiscard]] ir::AxisSet outer_axes(const Node& reduction) const {
    return (reduction.axes & old_.column_axes()) != 0 ? reduction.axes & old_.row_axes() : 0;
  }

  /// Over the axes of `reduction`: first along the rows, and then across them.
  Value reduce(Opcode opcode, Value x, const Node& reduction) {
    if (is_limited(old_[reduction.args[0]]))
      x = within_limit(x, opcode == Opcode::kSum ? -0.0 : -kInfinity);
    const ir::AxisSet outer = outer_axes(reduction);
    const Value inner =
        apply(opcode, {Value(builder_, builder_.id_of(x))}, reduction.axes & ~outer);
    return outer == 0 ? inner : apply(opcode, {inner}, outer);
  }

  /// The maximum of a reduction's argument, or NaN if any element is.
  Value largest(const Node& reduction) {
    const Value x = get(reduction.args[0]);
    const Value any_nan = reduce(Opcode::kFastMax, select(x == x, 0, 1), reduction);
    // Adding 0 settles which of -0 and +0 wins.
    const Value peak = reduce(Opcode::kFastMax, x, reduction) + 0;
    return select(any_nan == 1, std::numeric_limits<double>::quiet_NaN(), peak);
  }

  Value top(NodeId exp_sum) {
    if (const auto found = tops_.find(exp_sum); found != tops_.end()) return found->second;
    const Node& node = old_[exp_sum];
    const Value peak = shows_lost_nan(old_, exp_sum)
                           ? largest(node)
                           : reduce(Opcode::kFastMax, get(node.args[0]), node);
    return tops_.emplace(exp_sum, select(peak == -kInfinity, 0, peak)).first->second;
  }

  Value part_of_moments(const Node& part) {
    const NodeId id = part.args[0];
    if (!measured_.contains(id)) {
      Node along_row = old_[id];
      along_row.axes &= ~outer_axes(along_row);
      const bool by_row = (old_[along_row.args[0]].varies & old_.row_axes()) != 0;
      const bool guesses = by_row && old_.grouping() == ir::kNoNode;
      measured_.emplace(id, guesses ? measure(along_row) : measure_in_passes(along_row));
    }
    const Measured& m = measured_.at(id);
    if (outer_axes(old_[id]) != 0) return part_of_merged_moments(part, m);
    const bool centered = old_[id].opcode == Opcode::kMoments;
    if (part.opcode == Opcode::kRstd) return m.inverse_deviation * m.scale;
    if (part.opcode == Opcode::kMean) return centered ? (m.remainder - m.shift) / m.scale : 0;
    // The pivot and the remainder are subtracted in turn: their sum is not exact in f32.
    if (!centered) return m.d * m.inverse_deviation;
    return fma(m.d, m.inverse_deviation, -m.remainder * m.inverse_deviation);
  }

  // Each row keeps a separate scale and shift. The rest is for a scalar stage, whose f64 has the
  // range and the precision to take them out.
  Value part_of_merged_moments(const Node& part, const Measured& m) {
    const Node& moments = old_[part.args[0]];
    const ir::AxisSet rows = outer_axes(moments);
    const auto merged = [&](Value x) {
      return sum(x, rows) / apply(Opcode::kLarger, {builder_.count(rows), 1});
    };
    const auto wide = [](Value x) { return apply(Opcode::kWiden, {x}); };
    const bool centered = moments.opcode == Opcode::kMoments;
    // A guess is one of three powers of two, and choosing among them is cheaper than dividing.
    const Value scale = wide(m.scale);
    const Value unscale =
        builder_.program()[builder_.id_of(m.scale)].opcode == Opcode::kGuess
            ? select(scale == 1, 1, select(scale < 1, 1 / range_.scale_down, 1 / range_.scale_up))
            : 1 / scale;
    const Value share = 1 / builder_.count(moments.axes & ~rows);
    const Value remainder = centered ? wide(m.total) * share : 0, square = wide(m.squares) * share;
    const Value pivot = centered ? -m.shift * unscale : 0;
    const auto [origin, unit] =
        precision_ == DType::f64 ? frame_for(moments, pivot, sqrt(square) * unscale) : Frame{0, 1};
    const Value ratio = unscale * unit;
    Value offset = pivot;
    if (centered && precision_ == DType::f64)
      offset = select(unit < 1, pivot * unit - origin * unit, (pivot - origin) * unit);

    const Value own = centered ? remainder * ratio + offset : 0;
    const Value mean = centered ? merged(own) : 0;
    if (part.opcode == Opcode::kMean)
      return centered && precision_ == DType::f64
                 ? select(unit < 1, (origin * unit + mean) / unit, origin + mean / unit)
                 : mean;
    const Value spread = (centered ? fma(-remainder, remainder, square) : square) * ratio * ratio;
    const Value variance = merged(centered ? spread + (own - mean) * (own - mean) : spread);
    const Value inverse = 1 / sqrt(variance + get(moments.args[1]) * unit * unit);
    if (part.opcode == Opcode::kRstd) return inverse * unit;
    return fma(m.d, inverse * ratio, centered ? (offset - mean) * inverse : -0.0);
  }

  /// Where rows are merged, a number x stands as (x - origin) * unit.
  struct Frame {
    Value origin, unit;
  };

  // Rows of f64 leave a scalar stage no range or precision to spare.
  Frame frame_for(const Node& moments, Value pivot, Value deviation) {
    const auto largest = [&](Value x) { return apply(Opcode::kFastMax, {x}, outer_axes(moments)); };
    const bool centered = moments.opcode == Opcode::kMoments;
    const Value origin = centered ? largest(pivot) : 0;
    const Value reach = largest(centered ? deviation + (origin - pivot) : deviation) +
                        sqrt(abs(get(moments.args[1])));
    return {origin, select(reach > 0x1p400, 0x1p-600, select(reach < 0x1p-300, 0x1p600, 1))};
  }

  Value guess(Value initial) {
    const NodeId id = builder_.id_of(initial);
    return builder_.make(
        {.opcode = Opcode::kGuess, .args = {id, ir::kNoNode, ir::kNoNode}, .index = guesses_++});
  }

  Measured measure(const Node& node) {
    const bool centered = node.opcode == Opcode::kMoments;
    const Value x = get(node.args[0]), eps = get(node.args[1]);
    const Value share = 1 / builder_.count(node.axes);
    const Value scale = guess(1);
    const Value shift = centered ? guess(-apply(Opcode::kHeadMean, {x}, node.axes)) : 0;
    const Value d = centered ? fma(x, scale, shift) : x * scale;

    const Value total = centered ? sum(d, node.axes) : 0;
    const Value remainder = centered ? total * share : 0;
    const Value squares = apply(Opcode::kDot, {d, d}, node.axes), square = squares * share;
    const Value variance = centered ? fma(-remainder, remainder, square) : square;
    const Value padded = variance + eps * scale * scale;

    const Value in_range = square < kInfinity;
    Value underflows = padded < range_.tiny_variance;
    if (centered) underflows = underflows & (abs(shift) < range_.tiny_pivot);
    const Value rescale = (scale == 1) & ((!in_range) | underflows);
    const Value factor = select(in_range, range_.scale_up, range_.scale_down);
    Value again = rescale;
    if (centered) {
      const Value off_center = variance < remainder * remainder * kTrustedPivot;
      again = rescale | off_center;
      const Value recentered = select(off_center, shift - remainder, shift);
      apply(Opcode::kRevise, {shift, select(rescale, shift * factor, recentered), again});
    }
    apply(Opcode::kRevise, {scale, select(rescale, factor, scale), again});
    return {d, scale, shift, total, squares, remainder, 1 / sqrt(padded)};
  }

  // For what is the same in every row. A guess belongs to one row, and would make the results vary.
  // Also for the rows of groups, which are in the cache, and whose stage revises nothing.
  Measured measure_in_passes(const Node& node) {
    const bool centered = node.opcode == Opcode::kMoments;
    const Value x = get(node.args[0]), eps = get(node.args[1]);
    const Value share = 1 / builder_.count(node.axes);
    const Value pivot = centered ? sum(x * share, node.axes) : 0;
    const Value peak = apply(Opcode::kFastMax, {abs(x - pivot)}, node.axes);
    const Value reach = peak + sqrt(abs(eps)) + range_.least_reach;
    const Value scale = select(reach < 1 / range_.least_reach, 1 / reach, range_.least_reach);
    const Value d = (x - pivot) * scale;
    const Value total = centered ? sum(d, node.axes) : 0;
    const Value remainder = centered ? total * share : 0;
    const Value squares = sum(d * d, node.axes), square = squares * share;
    const Value variance = centered ? square - remainder * remainder : square;
    const Value shift = centered ? -pivot * scale : 0;
    return {d, scale, shift, total, squares, remainder, 1 / sqrt(variance + eps * scale * scale)};
  }

  std::map<NodeId, Measured> measured_;
  std::map<NodeId, Value> tops_;
  DType precision_;
  Habits habits_;
  Range range_;
  NodeId limit_;
  int guesses_ = 0;
};

}  // namespace

ir::Program expand(const ir::Program& program, DType precision, Habits habits) {
  return Expander(program, precision, habits).run();
}

}  // namespace rowjit::jit
