// A Program is a flat array of typed nodes in SSA form, over a space of named axes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <rowjit/tensor.hpp>
#include <span>
#include <string>
#include <vector>

#include "ir/opcode.hpp"

namespace rowjit::ir {

/// The position of the first item that is `value` under the projection, or -1.
template <class Items, class Value, class Projection = std::identity>
int index_of(const Items& items, const Value& value, Projection projection = {}) {
  const auto found = std::ranges::find(items, value, projection);
  return found == std::end(items) ? -1 : static_cast<int>(found - std::begin(items));
}

using NodeId = std::int32_t;
inline constexpr NodeId kNoNode = -1;

/// Bit i stands for Program::axes[i].
using AxisSet = std::uint8_t;

inline constexpr int kMaxAxes = 8;
inline constexpr int kMaxOperands = 16;
inline constexpr int kMaxScalars = 8;
inline constexpr int kMaxNodes = 2048;

/// One axis of a Program may stand for several neighbouring axes of a tensor.
struct Axis {
  std::string name;
  bool column = false;  ///< Rows run along the column axes.
};

struct Operand {
  std::string name;
  DType dtype = DType::f32;
  AxisSet axes = 0;
  bool output = false;
  bool is_cast = false;  ///< In a user's Definition: this output has just that dtype.
};

struct Node {
  Opcode opcode = Opcode::kConstant;
  AxisSet axes = 0;    ///< Those reduced or counted.
  AxisSet varies = 0;  ///< Inferred: the axes along which the value can change.
  std::array<NodeId, 3> args = {kNoNode, kNoNode, kNoNode};
  std::int32_t index = 0;  ///< Of an operand, a scalar or a slot; or a DType.
  double number = 0;

  [[nodiscard]] Form form() const { return info(opcode).form; }
  [[nodiscard]] Type type() const { return info(opcode).result; }
  [[nodiscard]] std::span<const NodeId> arguments() const {
    std::size_t count = 0;
    while (count < args.size() && args[count] != kNoNode) ++count;
    return {args.data(), count};
  }
};

/// All of a Program but its nodes.
struct Interface {
  std::vector<Axis> axes;
  std::vector<Operand> operands;
  std::vector<std::string> scalars;
  /// Values below the normal range of f32 are read and stored as zero, and may be so in between.
  bool flush_subnormals = false;

  [[nodiscard]] AxisSet column_axes() const;
  [[nodiscard]] AxisSet row_axes() const;
  [[nodiscard]] AxisSet all_axes() const { return (1U << axes.size()) - 1; }
};

/// The axes of a Program that groups keys: the positions of the keys, the columns of their rows,
/// the distinct keys, the entries of the tables that those index, and any bags of positions.
inline constexpr AxisSet kPerRow = 1, kPerColumn = 2, kPerKey = 4, kPerEntry = 8, kPerBag = 16;
inline constexpr AxisSet kPerElement = kPerRow | kPerColumn;
/// Other Programs have the first two, and may have one of these sets beside them.
inline constexpr AxisSet kPerQuery = 4;
inline constexpr AxisSet kPerGroup = 4, kPerChannel = 8;
inline constexpr AxisSet kPerRank = 4;

struct Program : Interface {
  std::vector<Node> nodes;

  [[nodiscard]] NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Node& operator[](NodeId id) const { return nodes[id]; }
  /// The first node with this opcode or of this type, or kNoNode.
  [[nodiscard]] NodeId find(Opcode opcode) const { return index_of(nodes, opcode, &Node::opcode); }
  [[nodiscard]] NodeId find(Type type) const { return index_of(nodes, type, &Node::type); }
  [[nodiscard]] int reductions() const {
    return static_cast<int>(std::ranges::count(nodes, Form::kReduction, &Node::form));
  }
  /// The node that groups keys, or kNoNode.
  [[nodiscard]] NodeId grouping() const { return find(Type::kGroups); }
};

/// Whether it sums across the rows for each column. Nodes that no output needs count too, so that a
/// call's outputs do not change the order.
bool sums_rows(const Program& program);

/// The axes that `node` varies over. Its arguments and operand must be in `program`.
AxisSet infer_varies(const Program& program, const Node& node);

}  // namespace rowjit::ir
