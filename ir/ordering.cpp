#include "ir/ordering.hpp"

#include "base/dtypes.hpp"

namespace rowjit::ir {

bool orders(const Program& program) {
  return program.find(Opcode::kMassThreshold) != kNoNode ||
         program.find(Opcode::kFirstBeyond) != kNoNode;
}

int key_operand(const Program& program) {
  return index_of(program.operands, kPerElement, &Operand::axes);
}

NodeId weight_of(const Node& node) {
  if (node.opcode == Opcode::kMassThreshold) return node.args[1];
  return node.opcode == Opcode::kSum || node.opcode == Opcode::kFirstBeyond ? node.args[0]
                                                                            : kNoNode;
}

std::string ordering_fault(const Program& program, NodeId id) {
  const int key = key_operand(program);
  if (program.axes.size() != 2 || program.column_axes() != kPerColumn || key < 0 ||
      !is_float(program.operands[key].dtype) ||
      std::ranges::count(program.operands, kPerRow, &Operand::axes) + 1 !=
          std::ssize(program.operands)) {
    return "expected one input of floats in rows and columns, and others for each row";
  }
  const Node& node = program[id];
  const auto is_key = [&](NodeId other) {
    return program[other].opcode == Opcode::kLoad && program[other].index == key;
  };
  const auto is_of_row = [&](NodeId other) { return (program[other].varies & kPerColumn) == 0; };
  const NodeId weight = weight_of(node);
  if (weight != kNoNode && is_of_row(weight)) return "expected a weight for each element";
  if (info(node.opcode).attribute == Attribute::kAxes && node.axes != kPerColumn)
    return "expected the columns";
  switch (node.opcode) {
    case Opcode::kMax:
    case Opcode::kKthLargest:
    case Opcode::kMassThreshold:
      if (!is_key(node.args[0])) return "expected the input itself";
      [[fallthrough]];
    case Opcode::kFirstBeyond:
      return node.opcode == Opcode::kMax || is_of_row(node.arguments().back())
                 ? ""
                 : "expected a last argument that is fixed along the row";
    case Opcode::kPick:
      return node.index == key ? "" : "expected the input that has the columns";
    case Opcode::kStore:
    case Opcode::kCheck:
      return is_of_row(id) ? "" : "expected a value that is fixed along the row";
    case Opcode::kConstant:
    case Opcode::kScalar:
    case Opcode::kLoad:
    case Opcode::kSum:
      return {};
    default:
      return node.form() == Form::kElementwise && !is_composite(node.opcode)
                 ? ""
                 : "it cannot be in a program that orders";
  }
}

}  // namespace rowjit::ir
