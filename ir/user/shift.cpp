#include "ir/user/shift.hpp"

#include <algorithm>
#include <limits>

namespace rowjit::ir {
namespace {

/// With top + t for the top, a value v becomes v + offset * t, or v * exp(power * t).
struct Change {
  double offset = 0, power = 0;

  friend bool operator==(const Change&, const Change&) = default;
};

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr Change kNone, kUnknown = {kNan, kNan};

/// v, if the node is sum(exp(x - top) * v) / total with the top and total of x. Otherwise kNoNode.
/// Its weights add up to 1, so it moves as far as v does.
NodeId averaged_by(const Program& program, const Node& node, const std::vector<Change>& changes) {
  if (node.opcode != Opcode::kDiv) return kNoNode;
  const Node &sum = program[node.args[0]], &total = program[node.args[1]];
  if (sum.opcode != Opcode::kSum || total.opcode != Opcode::kTotal) return kNoNode;
  const Node &product = program[sum.args[0]], &exp_sum = program[total.args[0]];
  if (product.opcode != Opcode::kMul || sum.axes != exp_sum.axes ||
      changes[exp_sum.args[0]] != kNone)
    return kNoNode;
  for (const int side : {0, 1}) {
    const Node& weight = program[product.args[side]];
    if (weight.opcode != Opcode::kExp) continue;
    const Node& below = program[weight.args[0]];
    if (below.opcode != Opcode::kSub || below.args[0] != exp_sum.args[0]) continue;
    const Node& top = program[below.args[1]];
    if (top.opcode == Opcode::kTop && top.args[0] == total.args[0]) return product.args[1 - side];
  }
  return kNoNode;
}

Change change_of(const Program& program, const Node& node, NodeId exp_sum,
                 const std::vector<Change>& changes) {
  if (node.args[0] == exp_sum) return node.opcode == Opcode::kTop ? Change{1, 0} : Change{0, -1};
  std::array<Change, 3> of = {};
  std::ranges::transform(node.arguments(), of.begin(), [&](NodeId id) { return changes[id]; });
  const auto [a, b, c] = of;
  if (a == kNone && b == kNone && c == kNone) return kNone;
  if (const NodeId averaged = averaged_by(program, node, changes); averaged != kNoNode)
    return changes[averaged];
  const auto is_zero = [&](NodeId id) {
    return program[id].opcode == Opcode::kConstant && program[id].number == 0;
  };
  const bool inverts = node.opcode == Opcode::kSub || node.opcode == Opcode::kDiv ||
                       node.opcode == Opcode::kChainDiv;
  const double sign = inverts ? -1 : 1;
  switch (node.opcode) {
    case Opcode::kNeg:
      return {-a.offset, a.power};
    case Opcode::kAdd:
    case Opcode::kSub:
      return a.power == b.power ? Change{a.offset + sign * b.offset, a.power} : kUnknown;
    case Opcode::kMul:
    case Opcode::kDiv:
    case Opcode::kChainMul:
    case Opcode::kChainDiv:
      return a.offset == 0 && b.offset == 0 ? Change{0, a.power + sign * b.power} : kUnknown;
    case Opcode::kExp:
      return a.power == 0 ? Change{0, a.offset} : kUnknown;
    case Opcode::kLog:
      return a.offset == 0 ? Change{a.power, 0} : kUnknown;
    case Opcode::kSum:
      return a.offset == 0 && node.axes != kPerRow ? a : kUnknown;
    case Opcode::kEqual:
      return a.offset == 0 && is_zero(node.args[1]) ? kNone : kUnknown;
    case Opcode::kSelect: {
      if (a != kNone) return kUnknown;
      // Where the total is 0 the top is a constant, so that side does not count.
      const Node& mask = program[node.args[0]];
      const bool on_empty_rows = mask.opcode == Opcode::kEqual && is_zero(mask.args[1]) &&
                                 program[mask.args[0]].opcode == Opcode::kTotal &&
                                 program[mask.args[0]].args[0] == exp_sum;
      if (on_empty_rows || b == c || (is_zero(node.args[1]) && c.offset == 0)) return c;
      return is_zero(node.args[2]) && b.offset == 0 ? b : kUnknown;
    }
    default:
      return kUnknown;
  }
}

}  // namespace

bool top_cancels(const Program& program, NodeId exp_sum, const std::vector<NodeId>& results) {
  std::vector<Change> changes;
  changes.reserve(program.nodes.size());
  for (const Node& node : program.nodes)
    changes.push_back(change_of(program, node, exp_sum, changes));
  return std::ranges::all_of(results, [&](NodeId id) { return changes[id] == kNone; });
}

}  // namespace rowjit::ir
