#include "ir/user/positions.hpp"

#include <algorithm>
#include <cmath>

#include "base/elements.hpp"

namespace rowjit::ir {
namespace {

Value picked(Builder& builder, const Node& node) {
  const Node x = builder.program()[node.args[0]];
  const Value position(builder, node.args[1]), length = builder.count(kPerColumn);
  builder.make({.opcode = Opcode::kExpect, .index = builder.program()[position.id].index},
               {(position >= 0) & (position < length), length});
  if (x.opcode == Opcode::kLoad && (x.varies & kPerColumn) != 0)
    return builder.make({.opcode = Opcode::kPick, .index = x.index}, {position});
  // Computed again for one element, the value might have other bits.
  return sum(select(at(position), {builder, node.args[0]}, -0.0));
}

/// Of the column with `other`, which is on the right of the comparison unless `mirrored`.
Value compare_column(Opcode opcode, Value other, bool mirrored) {
  const Program& program = other.builder->program();
  const bool is_whole = loads_integers(program, program[other.id]);
  const Value whole = is_whole ? other : select(other == other, apply(Opcode::kFloor, {other}), -1);
  if (opcode == Opcode::kEqual) return at(is_whole ? other : select(whole == other, whole, -1));
  Value below = before(whole);
  if ((opcode == Opcode::kLessEqual) != mirrored) {
    below = below | at(whole);
  } else if (!is_whole) {
    below = below | at(select(whole < other, whole, -1));
  }
  if (!mirrored) return below;
  return is_whole ? !below : (!below) & (other == other);
}

}  // namespace

bool loads_integers(const Program& program, const Node& node) {
  return node.opcode == Opcode::kLoad && is_integer(program.operands[node.index].dtype);
}

std::vector<bool> find_positions(const Program& program) {
  std::vector<bool> positions;
  positions.reserve(program.nodes.size());
  const auto is_position = [&](const Node& node) -> bool {
    const auto [a, b, c] = node.args;
    const auto is_whole = [&](NodeId id) {
      const Node& side = program[id];
      return positions[id] || (side.opcode == Opcode::kConstant && std::abs(side.number) < 0x1p53 &&
                               side.number == std::trunc(side.number));
    };
    switch (node.opcode) {
      case Opcode::kIndex:
      case Opcode::kRankedIndex:
      case Opcode::kArgmax:
      case Opcode::kKthIndex:
        return true;
      case Opcode::kTake:
        return positions[a] && (node.axes == kPerRank || program[a].opcode == Opcode::kLoad);
      case Opcode::kCast:
        return positions[a] && is_integer(static_cast<DType>(node.index)) &&
               (node.varies & kPerColumn) == 0;
      case Opcode::kSelect:
        return (node.varies & kPerColumn) == 0 && (positions[b] || positions[c]) && is_whole(b) &&
               is_whole(c);
      default:
        return loads_integers(program, node) && (node.varies & kPerColumn) == 0;
    }
  };
  for (const Node& node : program.nodes) positions.push_back(is_position(node));
  return positions;
}

Value spell_positions(Builder& builder, const Node& node) {
  if (node.opcode == Opcode::kTake) return picked(builder, node);
  if (node.type() != Type::kBool || info(node.opcode).arguments[0] != Type::kFloat)
    return builder.make(node);
  for (const int side : {0, 1}) {
    const Program& program = builder.program();
    const NodeId other = node.args[1 - side];
    if (program[node.args[side]].opcode == Opcode::kIndex && program[other].varies == kPerRow)
      return compare_column(node.opcode, {builder, other}, side == 1);
  }
  return builder.make(node);
}

}  // namespace rowjit::ir
