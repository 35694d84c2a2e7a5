#include "ir/user/op.hpp"

#include <algorithm>
#include <optional>

#include "base/elements.hpp"
#include "ir/user/cast.hpp"
#include "ir/user/positions.hpp"

namespace rowjit::ir {
namespace {

Value spell(Builder& builder, const Node& node) {
  const std::optional<DType> dtype = cast_dtype(node);
  return dtype ? spell_cast({builder, node.args[0]}, *dtype) : spell_positions(builder, node);
}

void replay(Formula& formula) {
  const Program& program = formula.op().user->definition.program;

  std::vector<Value> values;
  for (Node node : program.nodes) {
    const bool stores_cast = node.opcode == Opcode::kStore && program.operands[node.index].is_cast;
    if (const Node* const cast = stores_cast ? &program[node.args[0]] : nullptr;
        cast != nullptr && cast->opcode == Opcode::kCast) {
      const Operand& output = program.operands[node.index];
      formula.output(output.name, spell_stored_cast(values[cast->args[0]], output.dtype));
      values.emplace_back(0);
      continue;
    }
    if (names_operand(info(node.opcode).attribute))
      node.index = formula.find(program.operands[node.index].name);
    for (NodeId& argument : node.args) {
      if (argument != kNoNode) argument = values[argument].id;
    }
    values.push_back(node.index < 0 ? 0 : spell(formula.builder(), node));
  }
}

/// For each input but the data, and for the output `dw` of such an input `w`.
void allow_broadcasts(const Program& program, int data, std::vector<Parameter>& parameters) {
  for (int index = 0; index < std::ssize(program.operands); ++index) {
    const Operand& input = program.operands[index];
    if (input.output || input.axes != kPerElement || index == data) continue;
    parameters[index].shape = Shape::kBroadcast;
    const int gradient = index_of(program.operands, "d" + input.name, &Operand::name);
    if (gradient < 0 || !is_float(input.dtype)) continue;
    const Operand& output = program.operands[gradient];
    if (!output.output || output.axes != kPerElement || !is_float(output.dtype) || output.is_cast)
      continue;
    parameters[gradient].shape = Shape::kBroadcast;
    parameters[gradient].gradient_of = index;
  }
}

}  // namespace

UserOp::UserOp(Definition finished, std::string printed, Steps cut)
    : definition(std::move(finished)), text(std::move(printed)), steps(std::move(cut)) {
  const Program& program = definition.program;
  for (const Operand& operand : program.operands) {
    parameters.push_back({operand.name, operand.output ? Use::kOutput : Use::kOptionalInput,
                          operand.axes, operand.output ? Precision::kAny : Precision::kReal});
    if ((operand.axes & kPerRank) != 0) {
      parameters.back().axes = kPerRow;
      parameters.back().shape = Shape::kRanks;
    }
    if (is_integer(operand.dtype)) {
      parameters.back().precision = operand.output ? Precision::kIndex : Precision::kKey;
      parameters.back().expects = "a position in a row of length";
    }
    if (operand.is_cast || (is_integer(operand.dtype) && operand.dtype != DType::i64)) {
      parameters.back().precision = Precision::kCast;
      parameters.back().cast_to = operand.dtype;
    }
    if (operand.dtype == DType::boolean) parameters.back().precision = Precision::kBoolean;
  }
  // What the formula does not read may be left out.
  const auto inputs =
      static_cast<int>(std::ranges::count(program.operands, false, &Operand::output));
  for (const std::string& name : program.scalars)
    options.push_back({.name = name, .usual = 0, .position = inputs});
  const int data = data_operand(program);
  parameters[data].use = Use::kInput;
  allow_broadcasts(program, data, parameters);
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
  std::int64_t fixed_ranks = -1;
  if (const std::optional<Node>& k = definition.ranks; k && k->opcode == Opcode::kScalar) {
    Option& option = options[k->index];
    option.usual = definition.defaults[k->index];
    option.required = std::isnan(option.usual);
    option.min = 0;
    option.kind = OptionKind::kInteger;
    option.role = Role::kRanks;
  } else if (k) {
    fixed_ranks = static_cast<std::int64_t>(k->number);
  }
  op = {.name = definition.name,
        .parameters = parameters,
        .options = options,
        .data = data,
        .reduces = definition.one_axis ? Reduces::kOneAxis : Reduces::kTrailingAxes,
        .formula = replay,
        .flush_subnormals = program.flush_subnormals,
        .sums_rows = sums_rows(program),
        .has_steps = !steps.list.empty(),
        .fixed_ranks = fixed_ranks,
        .user = this};
}

}  // namespace rowjit::ir
