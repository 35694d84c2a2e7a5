#include "ir/user/op.hpp"

#include <algorithm>

namespace rowjit::ir {
namespace {

void replay(Formula& formula) {
  const Program& program = formula.op().user->definition.program;

  std::vector<Value> values;
  for (Node node : program.nodes) {
    if (names_operand(info(node.opcode).attribute))
      node.index = formula.find(program.operands[node.index].name);
    values.push_back(node.index < 0 ? 0 : copy_node(formula.builder(), node, values));
  }
}

}  // namespace

UserOp::UserOp(Definition finished, std::string printed)
    : definition(std::move(finished)), text(std::move(printed)) {
  const Program& program = definition.program;
  for (const Operand& operand : program.operands) {
    parameters.push_back({operand.name, operand.output ? Use::kOutput : Use::kOptionalInput,
                          operand.axes, Precision::kAny});
    if (operand.dtype != DType::boolean) continue;
    parameters.back().precision = Precision::kBoolean;
    if (operand.axes == kPerElement) parameters.back().shape = Shape::kBroadcast;
  }
  // What the formula does not read may be left out.
  const auto inputs =
      static_cast<int>(std::ranges::count(program.operands, false, &Operand::output));
  for (const std::string& name : program.scalars)
    options.push_back({.name = name, .usual = 0, .position = inputs});
  const int data = data_operand(program);
  parameters[data].use = Use::kInput;
  for (const Node& node : program.nodes) {
    if (node.opcode == Opcode::kLoad) parameters[node.index].use = Use::kInput;
    if (node.opcode == Opcode::kScalar) {
      options[node.index].usual = definition.defaults[node.index];
      options[node.index].required = std::isnan(definition.defaults[node.index]);
    }
    if (node.type() != Type::kMoments) continue;
    if (const Node& eps = program[node.args[1]]; eps.opcode == Opcode::kScalar)
      options[eps.index].min = 0;
  }
  op = {.name = definition.name,
        .parameters = parameters,
        .options = options,
        .data = data,
        .reduces = definition.one_axis ? Reduces::kOneAxis : Reduces::kTrailingAxes,
        .formula = replay,
        .flush_subnormals = program.flush_subnormals,
        .sums_rows = sums_rows(program),
        .user = this};
}

}  // namespace rowjit::ir
