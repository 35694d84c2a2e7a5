#include "ir/program.hpp"

namespace rowjit::ir {

AxisSet Interface::column_axes() const {
  AxisSet set = 0;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].column) set |= 1U << axis;
  }
  return set;
}

AxisSet Interface::row_axes() const { return all_axes() & ~column_axes(); }

bool sums_rows(const Program& program) {
  return std::ranges::any_of(program.nodes, [&](const Node& node) {
    return node.form() == Form::kReduction && (node.varies & program.column_axes()) != 0;
  });
}

AxisSet infer_varies(const Program& program, const Node& node) {
  AxisSet varies = 0;
  for (const NodeId argument : node.arguments()) varies |= program[argument].varies;
  switch (node.opcode) {
    case Opcode::kLoad:
    case Opcode::kStore:
    case Opcode::kLoadInt:
    case Opcode::kStoreInt:
    case Opcode::kClear:
    case Opcode::kBags:
      return program.operands[node.index].axes;
    case Opcode::kIndex:
    case Opcode::kGroup:
    case Opcode::kSortedGroup:
      return node.axes;
    case Opcode::kBefore:
    case Opcode::kAt:
      return program.all_axes();
    case Opcode::kPick:
      return varies | (program.operands[node.index].axes & program.row_axes());
    case Opcode::kExpect:
      return varies | program.operands[node.index].axes;
    case Opcode::kRankLargest:
    case Opcode::kRankSmallest:
    case Opcode::kSpread:
      return kPerRow | node.axes;
    case Opcode::kArgmax:
    case Opcode::kKthLargest:
    case Opcode::kKthIndex:
    case Opcode::kMassThreshold:
    case Opcode::kFirstBeyond:
      return kPerRow;
    case Opcode::kTake:
      return kPerRow | program[node.args[1]].varies;
    case Opcode::kInverse:
      return kPerRow;
    case Opcode::kDistinct:
      return 0;
    case Opcode::kOfBag:
      return (varies & ~kPerBag) | kPerRow;
    case Opcode::kSegmentSum:
    case Opcode::kCountInBag:
      return varies & ~kPerRow;
    case Opcode::kGather:
    case Opcode::kScatter:
      return varies | (program.operands[node.index].axes & ~kPerEntry);
    case Opcode::kNormalized:
      return varies | program[node.args[0]].axes;
    case Opcode::kGuess:
      return program.row_axes();
    default:
      return node.form() == Form::kReduction ? varies & ~node.axes : varies;
  }
}

}  // namespace rowjit::ir
