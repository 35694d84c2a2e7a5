// The adjoint of a value that was broadcast is a sum. One along the row is taken at that value. One
// across rows is put off until an input or another such sum is reached: the rules are linear, and
// so the whole backward pass stays in the sweeps of a row, with one accumulation for each input.
#include "ir/user/grad.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <optional>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "ir/ops/norms.hpp"
#include "ir/user/cast.hpp"
#include "ir/user/positions.hpp"
#include "ir/user/shift.hpp"

namespace rowjit::ir {
namespace {

/// It is 0 where `live` is false, whatever `value` is there. Applying that as late as possible
/// keeps a NaN on the side that a select did not take out of the result.
struct Adjoint {
  Value value;
  std::optional<Value> live = {};

  [[nodiscard]] Value plain() const { return live ? select(*live, value, 0) : value; }
  [[nodiscard]] Adjoint with(Value other) const { return {other, live}; }
  [[nodiscard]] Adjoint where(Value mask) const { return {value, live ? *live & mask : mask}; }
};

Node node_of(Value value) { return value.builder->program()[value.id]; }
bool along_row(Value value) { return (node_of(value).varies & (kPerColumn | kPerRank)) != 0; }

void add(std::optional<Adjoint>& total, const Adjoint& term) {
  if (!total) {
    total = term;
  } else if (!total->live || !term.live) {
    total = {total->plain() + term.plain()};
  } else if (total->live->id == term.live->id) {
    total->value = total->value + term.value;
  } else {
    total = {total->plain() + term.plain(), *total->live | *term.live};
  }
}

/// The same adjoint, with no mask but one of whole rows.
Adjoint for_reduction(const Adjoint& g) {
  return g.live && along_row(*g.live) ? Adjoint{g.plain()} : g;
}

/// Whether it can be neither the zero nor the infinity of a product.
bool is_ordinary(Value value) {
  const Node node = node_of(value);
  return node.opcode == Opcode::kConstant && std::isnormal(static_cast<float>(node.number));
}

// The steps of the chain rule, where zero times infinity is zero.
Value times(Value a, Value b) {
  return apply(is_ordinary(a) || is_ordinary(b) ? Opcode::kMul : Opcode::kChainMul, {a, b});
}
Value over(Value a, Value b) {
  return apply(is_ordinary(b) ? Opcode::kDiv : Opcode::kChainDiv, {a, b});
}

Value sigmoid_slope(Value x) {
  return apply(Opcode::kSigmoid, {x}) * apply(Opcode::kSigmoid, {-x});
}

/// Whether it is an incoming gradient, perhaps times a factor that needed no `times`.
bool is_incoming(Value adjoint) {
  const Node node = node_of(adjoint);
  return node.opcode == Opcode::kLoad ||
         (node.opcode == Opcode::kMul &&
          node_of({*adjoint.builder, node.args[0]}).opcode == Opcode::kLoad);
}

/// What is fixed along the row is taken out of the sum.
Value sum_along_row(Value x, AxisSet axis) {
  Builder& builder = *x.builder;
  if (!along_row(x)) return x * builder.count(axis);
  std::vector<Node> taken_out;  // Each has what stays in the sum as its first argument.
  for (;; x.id = taken_out.back().args[0]) {
    Node node = node_of(x);
    const bool is_product = node.opcode == Opcode::kMul || node.opcode == Opcode::kChainMul;
    if (is_product && !along_row({builder, node.args[0]})) std::swap(node.args[0], node.args[1]);
    if (is_product ? along_row({builder, node.args[1]}) : node.opcode != Opcode::kNeg) break;
    taken_out.push_back(node);
  }
  Value total = sum(x, axis);
  for (; !taken_out.empty(); taken_out.pop_back()) {
    taken_out.back().args[0] = total.id;
    total = builder.make(taken_out.back());
  }
  return total;
}

class Differentiator {
 public:
  explicit Differentiator(const Definition& forward)
      : name_(forward.name),
        old_(forward.program),
        builder_({old_.axes, {}, old_.scalars, old_.flush_subnormals}),
        is_position_(find_positions(old_)),
        adjoints_(old_.nodes.size()) {}

  Program run(const Names& of, const Names& wrt, const Names& saved) {
    const std::vector<int> seeds = find("of", of, true), targets = find("wrt", wrt, false);
    if (seeds.empty()) fail("of: expected an output of floats, got only positions");
    for (const Operand& operand : old_.operands) {
      if (!operand.output) declare(operand);
    }
    if (!saved.empty()) read_saved(find("saved", saved, true, true));
    copy_forward();
    mark_active(seeds, targets);
    for (const int index : seeds) {
      const Operand& output = old_.operands[index];
      const Value seed = builder_.load(declare({"d" + output.name, DType::f32, output.axes}));
      give(stored_in(index), output.axes, {seed});
    }
    std::map<int, Value> gradients;
    for (NodeId id = old_.size() - 1; id >= 0; --id) {
      settle(id);
      for (const AxisSet pending : {AxisSet{0}, kPerRow}) {
        const std::optional<Adjoint> g = adjoints_[id][pending];
        if (g && old_[id].opcode == Opcode::kLoad) {
          gradients.emplace(old_[id].index, g->plain());
        } else if (g) {
          pass_back(id, *g, pending);
        }
      }
    }
    for (const int index : targets) {
      const Operand& input = old_.operands[index];
      builder_.store(declare({"d" + input.name, DType::f32, input.axes, true}),
                     gradients.try_emplace(index, 0).first->second);
    }
    return builder_.release();
  }

 private:
  using Parts = std::array<std::optional<Adjoint>, 8>;  // By the axes still to be summed.

  /// The mean that was saved is rounded, which leaves `rough` a remainder for a mean.
  struct Rough {
    Value rough, remainder;
  };

  [[noreturn]] void fail(const std::string& fault,
                         ErrorCode code = ErrorCode::invalid_argument) const {
    refuse_program(formatted("grad of {}", name_), fault, code);
  }

  /// No names stand for the first output, or for all float inputs.
  [[nodiscard]] std::vector<int> find(std::string_view field, const Names& names, bool outputs,
                                      bool integers = false) const {
    std::vector<int> indices;
    std::string known;
    for (int index = 0; index < std::ssize(old_.operands); ++index) {
      const Operand& operand = old_.operands[index];
      if (operand.output != outputs || !(integers || is_float(operand.dtype) || operand.is_cast))
        continue;
      known += (known.empty() ? "" : ", ") + operand.name;
      if (names.empty() || std::ranges::count(names, operand.name) > 0) indices.push_back(index);
    }
    if (names.empty() && outputs && !indices.empty()) {
      const auto of_floats =
          std::ranges::find_if(indices, [&](int i) { return is_float(old_.operands[i].dtype); });
      return {of_floats != indices.end() ? *of_floats : indices[0]};
    }
    for (const std::string& name : names) {
      if (std::ranges::any_of(indices, [&](int i) { return old_.operands[i].name == name; }))
        continue;
      fail(formatted("{}: expected one of the {} {}, got '{}'", field,
                     outputs ? "outputs" : "float inputs", known, name));
    }
    return indices;
  }

  int declare(Operand operand) {
    const std::string fault = operand_fault(builder_.program(), operand);
    if (!fault.empty()) fail(fault, ErrorCode::invalid_program);
    return builder_.declare(std::move(operand));
  }

  [[nodiscard]] NodeId stored_in(int output) const {
    const auto stores = [&](const Node& node) {
      return node.opcode == Opcode::kStore && node.index == output;
    };
    return std::ranges::find_if(old_.nodes, stores)->args[0];
  }

  void read_saved(const std::vector<int>& outputs) {
    for (const int index : outputs) {
      const Operand& output = old_.operands[index];
      if (old_[stored_in(index)].varies != output.axes) {
        fail(formatted("saved: expected an output that is not broadcast, got '{}'", output.name));
      }
      saved_.emplace(stored_in(index),
                     builder_.load(declare(
                         {output.name,
                          output.dtype == DType::i64 || is_position_[stored_in(index)] ? DType::i64
                                                                                       : DType::f32,
                          output.axes})));
    }
  }

  /// Of a part of the same moments as `part`.
  [[nodiscard]] std::optional<Value> saved_part(const Node& part, Opcode opcode) const {
    for (const auto& [id, value] : saved_) {
      if (old_[id].opcode == opcode && old_[id].args[0] == part.args[0]) return value;
    }
    return std::nullopt;
  }

  /// A part of the same moments as `part`, from the saved statistics if those suffice.
  Value statistic(const Node& part, Opcode opcode) {
    if (const std::optional<Value> value = saved_part(part, opcode)) return *value;
    const Node& source = old_[part.args[0]];
    const std::optional<Value> rstd = saved_part(part, Opcode::kRstd);
    const std::optional<Value> center = saved_part(part, Opcode::kMean);
    const Value x = values_[source.args[0]];
    if (opcode == Opcode::kNormalized && rstd) {
      if (source.opcode == Opcode::kRawMoments) return x * *rstd;
      if (center) {
        const Value centered = centered_by(x, *center, *rstd, builder_.count(source.axes));
        const Value rough = centered * *rstd, remainder = mean(rough, source.axes);
        const Value normalized = fma(centered, *rstd, -remainder);
        rough_.emplace(normalized.id, Rough{rough, remainder});
        return normalized;
      }
    }
    return apply(opcode, {values_[part.args[0]]});
  }

  /// The values in which a node should compare its arguments. A maximum that was saved may have
  /// been rounded, and equal no element.
  [[nodiscard]] const std::vector<Value>& to_compare(NodeId id) const {
    return from_saved_maximum_[id] ? unsaved_ : values_;
  }

  // The inputs come first in both programs, so they have the same indices.
  void copy_forward() {
    std::vector<bool> from_maximum;
    for (NodeId id = 0; id < old_.size(); ++id) {
      const Node& node = old_[id];
      const auto follows = [&](const std::vector<bool>& flags) {
        return std::ranges::any_of(node.arguments(), [&](NodeId other) { return flags[other]; });
      };
      const bool is_element =
          node.form() == Form::kRanked && !is_position_[id] && node.type() == Type::kFloat;
      from_maximum.push_back(node.opcode == Opcode::kMax || node.opcode == Opcode::kTop ||
                             is_element || follows(from_maximum));
      from_saved_maximum_.push_back(saved_.contains(id) ? from_maximum.back() && !is_position_[id]
                                                        : follows(from_saved_maximum_));
      unsaved_.push_back(node.form() == Form::kEffect ? 0 : copy_node(builder_, node, unsaved_));
      if (saved_.contains(id)) {
        values_.push_back(saved_.at(id));
      } else if (node.type() == Type::kBool) {
        values_.push_back(copy_node(builder_, node, to_compare(id)));
      } else if (node.form() == Form::kRanked && node.axes != 0 && node.opcode != Opcode::kTake &&
                 node.opcode != Opcode::kSpread) {
        // Rounding in what was saved could change the order.
        values_.push_back(unsaved_.back());
      } else if (node.opcode == Opcode::kNormalized) {
        values_.push_back(statistic(node, node.opcode));
      } else {
        values_.push_back(node.form() == Form::kEffect ? 0 : copy_node(builder_, node, values_));
      }
    }
  }

  void mark_active(const std::vector<int>& seeds, const std::vector<int>& targets) {
    std::vector<NodeId> results(seeds.size());
    std::ranges::transform(seeds, results.begin(), [&](int index) { return stored_in(index); });
    for (NodeId id = 0; id < old_.size(); ++id) {
      const Node& node = old_[id];
      top_cancels_.push_back(node.opcode == Opcode::kExpSum && top_cancels(old_, id, results));
      const bool is_flat = node.type() == Type::kBool || node.opcode == Opcode::kFloor ||
                           node.opcode == Opcode::kRound || is_position_[id] ||
                           is_integer(cast_dtype(node).value_or(DType::f32)) ||
                           (node.opcode == Opcode::kTop && top_cancels_[node.args[0]]);
      active_.push_back(node.opcode == Opcode::kLoad
                            ? std::ranges::count(targets, node.index) > 0
                            : !is_flat && std::ranges::any_of(
                                              node.arguments(),
                                              [&](NodeId argument) { return active_[argument]; }));
    }
  }

  /// Adds `g`, which stands for a term at each position of `space`, to the adjoint of `id`.
  void give(NodeId id, AxisSet space, const Adjoint& g) {
    if (active_[id]) add(adjoints_[id][space & ~old_[id].varies], g);
  }

  /// Takes the sums that cannot wait.
  void settle(NodeId id) {
    Parts& parts = adjoints_[id];
    for (const AxisSet pending : {AxisSet{0}, kPerRow}) {
      for (const AxisSet axis : {kPerColumn, kPerRank}) {
        if (!parts[pending | axis]) continue;
        const Adjoint g = for_reduction(*parts[pending | axis]);
        add(parts[pending], g.with(sum_along_row(g.value, axis)));
      }
    }
    if (parts[kPerRow] && (old_[id].opcode == Opcode::kLoad || old_[id].axes == kPerRow)) {
      add(parts[0], {sum(parts[kPerRow]->plain(), kPerRow)});
      parts[kPerRow].reset();
    }
  }

  void pass_back(NodeId id, const Adjoint& g, AxisSet pending) {
    const Node& node = old_[id];
    const Node& source = node.form() == Form::kPart ? old_[node.args[0]] : node;
    const AxisSet space = pending | node.varies | source.axes;
    const auto argument = [&](int i) { return values_[std::max(source.args[i], 0)]; };
    const auto to = [&](int i, const Adjoint& term) { give(source.args[i], space, term); };
    const Value a = argument(0), b = argument(1), result = values_[id], v = g.value;
    switch (node.opcode) {
      case Opcode::kNeg:
        return to(0, g.with(-v));
      case Opcode::kAbs:
        return to(0, g.with(select(a < 0, -v, v)).where(!(a == 0)));
      case Opcode::kSqrt:
        return to(0, g.with(times(v, 0.5 / result)));
      case Opcode::kExp:
        return to(0, g.with(times(v, result)));
      case Opcode::kLog:
        return to(0, g.with(over(v, a)));
      // Not from the result, since 1 - result has no digits left in the tails.
      case Opcode::kTanh:
        return to(0, g.with(times(v, sigmoid_slope(a + a) * 4)));
      case Opcode::kSigmoid:
        return to(0, g.with(times(v, sigmoid_slope(a))));
      case Opcode::kErf:
        return to(0, g.with(times(v, exp(-(a * a)) * (2 * std::numbers::inv_sqrtpi))));
      case Opcode::kLog1p:
        return to(0, g.with(over(v, 1 + a)));
      case Opcode::kExpm1:
        return to(0, g.with(times(v, exp(a))));
      case Opcode::kPow:
        to(0, g.with(times(v, times(b, apply(Opcode::kPow, {a, b - 1})))));
        return to(1, g.with(times(v, times(result, log(a)))));
      case Opcode::kAdd:
      case Opcode::kSub:
        to(0, g);
        return to(1, node.opcode == Opcode::kAdd ? g : g.with(-v));
      case Opcode::kFma:
        to(2, g);
        [[fallthrough]];
      case Opcode::kMul:
      case Opcode::kChainMul: {
        const bool plain = weighs_norm(node) && node_of(v).opcode == Opcode::kLoad;
        to(0, g.with(plain ? v * b : times(v, b)));
        return to(1, g.with(plain ? v * a : times(v, a)));
      }
      case Opcode::kDiv:
      case Opcode::kChainDiv: {
        const bool once_a_row = along_row(result) && !along_row(b);
        to(0, g.with(once_a_row ? times(v, 1 / b) : over(v, b)));
        return to(
            1, g.with(once_a_row ? -times(times(v, result), 1 / b) : -times(over(v, b), result)));
      }
      case Opcode::kMaximum: {
        const Value left = to_compare(id)[node.args[0]], right = to_compare(id)[node.args[1]];
        const Adjoint share = g.with(select(left == right, v * 0.5, v));
        to(0, share.where(!(left < right)));
        return to(1, share.where(!(right < left)));
      }
      case Opcode::kSelect:
        to(1, g.where(a));
        return to(2, g.where(!a));
      case Opcode::kCast:
      case Opcode::kSum:
        return to(0, g);
      // Never the maximum that was saved, which may equal no element.
      case Opcode::kMax:
        return to(0, among(a, max(a, source.axes), source.axes, g));
      case Opcode::kTop:
        return to(0, among(a, exp_sum(a, source.axes).top, source.axes, g));
      case Opcode::kTotal: {
        const Value top = saved_part(node, Opcode::kTop).value_or(exp_sum(a, source.axes).top);
        to(0, g.with(times(exp(a - top), v)));
        if (top_cancels_[node.args[0]]) return;
        return to(0, among(a, exp_sum(a, source.axes).top, source.axes, g.with(-times(v, result))));
      }
      case Opcode::kMean:
        if (source.opcode == Opcode::kMoments) to(0, g.with(v / builder_.count(source.axes)));
        return;
      case Opcode::kRstd:
      case Opcode::kNormalized:
        return through_moments(node, for_reduction(g), space);
      case Opcode::kTake:
        return to_position(node.args[0], node.axes, b, g);
      case Opcode::kKthLargest:
        return to_position(
            node.args[0], node.axes,
            apply(Opcode::kKthIndex, {unsaved_[node.args[0]], unsaved_[node.args[1]]}, node.axes),
            g);
      case Opcode::kRankedValue: {
        const NodeId x = old_[node.args[0]].args[0];
        const Value indices =
            saved_part(node, Opcode::kRankedIndex).value_or(apply(Opcode::kRankedIndex, {a}));
        return to_position(x, row_axis_of(old_[x]), indices, g);
      }
      case Opcode::kSpread:
        return give(node.args[0], kPerRow | kPerRank,
                    {apply(Opcode::kTake, {g.plain(), b}, node.axes)});
      default:
        fail(formatted("%{} ({}): it has no derivative", id, info(node.opcode).name),
             ErrorCode::unsupported);
    }
  }

  /// Gives `g` to the element of `x` at a position along `axis`, or at one for each rank.
  void to_position(NodeId x, AxisSet axis, Value position, const Adjoint& g) {
    if (along_row(position))
      return give(x, kPerRow | axis, {apply(Opcode::kSpread, {g.plain(), position}, axis)});
    const bool is_whole = find_positions(builder_.program())[position.id];
    const Value index = builder_.make({.opcode = Opcode::kIndex, .axes = axis});
    give(x, kPerRow | axis,
         g.where(index == (is_whole ? position : apply(Opcode::kFloor, {position}))));
  }

  /// Whether a product is of `normalized` and an input, perhaps with a number added. Between that
  /// and an incoming gradient no step can overflow, so a norm's backward pays for no test.
  [[nodiscard]] bool weighs_norm(const Node& product) const {
    const auto is_leaf = [&](NodeId id) { return old_[id].form() == Form::kLeaf; };
    const auto is_weight = [&](NodeId id) {
      return is_leaf(id) || (old_[id].opcode == Opcode::kAdd &&
                             std::ranges::all_of(old_[id].arguments(), is_leaf));
    };
    const NodeId a = product.args[0], b = product.args[1];
    return (old_[a].opcode == Opcode::kNormalized && is_weight(b)) ||
           (old_[b].opcode == Opcode::kNormalized && is_weight(a));
  }

  /// Shared equally by the elements of `x` that are tied for `top`. NaN for all if that is.
  static Adjoint among(Value x, Value top, AxisSet axis, const Adjoint& g) {
    return g.with(g.value / select(top == top, sum(select(x == top, 1, 0), axis), top))
        .where(!(x < top));
  }

  void through_moments(const Node& part, const Adjoint& g, AxisSet space) {
    const Node& source = old_[part.args[0]];
    const Value normalized = statistic(part, Opcode::kNormalized);
    const Value rstd = statistic(part, Opcode::kRstd), v = g.value;
    const Value length = builder_.count(source.axes);
    const auto mean = [&](Value x) { return ir::mean(x, source.axes); };
    Value slope = 0;  // mean(v * normalized), or what stands for it in the adjoint of rstd.
    if (part.opcode == Opcode::kRstd) {
      slope = times(v, rstd) / length;
      // With an eps of 0, `normalized` is itself zero times infinity in a constant row.
      const Value factor = -times(slope, rstd);
      give(source.args[0], space, g.with(normalized * factor).where(!(factor == 0)));
    } else {
      const auto found = rough_.find(normalized.id);
      const auto product = [&](Value factor) {
        return is_incoming(v) ? v * factor : times(v, factor);
      };
      slope = found == rough_.end()
                  ? mean(product(normalized))
                  : mean(product(found->second.rough)) - mean(v) * found->second.remainder;
      const Value centered = source.opcode == Opcode::kMoments ? v - mean(v) : v;
      give(source.args[0], space, g.with((centered - normalized * slope) * rstd));
    }
    give(source.args[1], space & ~source.axes,
         g.with(times(times(slope, rstd), rstd) * (length * -0.5)));
  }

  std::string_view name_;
  const Program& old_;
  Builder builder_;
  std::map<NodeId, Value> saved_;
  std::map<NodeId, Rough> rough_;  // By the new node that is normalized with saved statistics.
  // The rest are by old node.
  std::vector<bool> is_position_;
  std::vector<Value> values_;
  std::vector<Value> unsaved_;  // As if nothing had been saved.
  std::vector<bool> from_saved_maximum_;
  std::vector<bool> top_cancels_;
  std::vector<bool> active_;  // It changes smoothly with an input that gets a gradient.
  std::vector<Parts> adjoints_;
};

}  // namespace

Definition grad(const Definition& forward, const Names& of, const Names& wrt, const Names& saved) {
  const std::string name = backward_name(forward.name);
  if (const std::string fault = name_fault(name); !fault.empty()) refuse_program("grad", fault);
  return finish({name, forward.one_axis, forward.defaults,
                 Differentiator(forward).run(of, wrt, saved), forward.ranks});
}

}  // namespace rowjit::ir
