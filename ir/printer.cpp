#include <cmath>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "ir/text.hpp"
#include "ir/user/definition.hpp"

namespace rowjit::ir {
namespace {

std::string print_axes(const Program& program, AxisSet axes) {
  std::string text;
  for (std::size_t axis = 0; axis < program.axes.size(); ++axis) {
    if ((axes >> axis & 1) != 0) text += (text.empty() ? "" : " ") + program.axes[axis].name;
  }
  return "[" + text + "]";
}

std::string print_text(const Program& program, const Definition* own) {
  std::string text = formatted("rowjit-ir {}\n", kTextVersion);
  if (own != nullptr) text += formatted("op {}\n{}", own->name, own->one_axis ? "one_axis\n" : "");
  for (const Axis& axis : program.axes) {
    if (own != nullptr && own->ranks && &axis == &program.axes.back()) {
      const Node& k = *own->ranks;
      text += formatted(
          "rank_axis {} {}\n", axis.name,
          k.opcode == Opcode::kScalar ? program.scalars[k.index] : formatted("{}", k.number));
      continue;
    }
    text += formatted("{} {}\n", axis.column ? "column_axis" : "row_axis", axis.name);
  }
  for (const Operand& operand : program.operands) {
    std::string_view type = name_of(operand.dtype);
    if (own != nullptr && is_float(operand.dtype) && !operand.is_cast) type = "float";
    if (own != nullptr && is_integer(operand.dtype) && !operand.output) type = "int";
    text += formatted("{} {} {} {}\n", operand.output ? "output" : "input", operand.name, type,
                      print_axes(program, operand.axes));
  }
  for (std::size_t i = 0; i < program.scalars.size(); ++i) {
    text += "scalar " + program.scalars[i];
    if (own != nullptr && !std::isnan(own->defaults[i])) text += formatted(" {}", own->defaults[i]);
    text += '\n';
  }
  if (program.flush_subnormals) text += "flush_subnormals\n";
  for (NodeId id = 0; id < program.size(); ++id) {
    const std::string line = print(program, id);
    const AxisSet varies = program[id].varies;
    text += varies == 0 ? line : formatted("{:<32} # {}", line, print_axes(program, varies));
    text += '\n';
  }
  return text;
}

}  // namespace

std::string print(const Program& program, NodeId id) {
  const Node& node = program[id];
  const Attribute attribute = info(node.opcode).attribute;
  std::string text = formatted("%{} = {}", id, info(node.opcode).name);
  if (attribute == Attribute::kNumber) text += formatted(" {}", node.number);
  if (attribute == Attribute::kSlot) text += formatted(" {}", node.index);
  if (attribute == Attribute::kDType)
    text += formatted(" {}", name_of(static_cast<DType>(node.index)));
  if (attribute == Attribute::kScalar) text += " " + program.scalars[node.index];
  if (names_operand(attribute)) {
    text += " " + program.operands[node.index].name;
  }
  if (attribute == Attribute::kAxes) text += " " + print_axes(program, node.axes);
  for (const NodeId argument : node.arguments()) text += formatted(" %{}", argument);
  return text;
}

std::string print(const Program& program) { return print_text(program, nullptr); }
std::string print(const Definition& definition) {
  return print_text(definition.program, &definition);
}

}  // namespace rowjit::ir
