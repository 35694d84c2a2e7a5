#include "ir/ops/op.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "ir/verifier.hpp"

namespace rowjit::ir {
namespace {

bool has_bags(const Op& op, const Signature& signature) {
  const int offsets = op.parameter_with(Shape::kOffsets);
  return offsets >= 0 && signature[offsets].has_value();
}

std::vector<Axis> axes_for(const Op& op, const Signature& signature) {
  const Axis row = {"row", false}, col = {"col", true};
  if (has_bags(op, signature)) return {row, col, {"key"}, {"entry"}, {"bag"}};
  if (op.is_keyed()) return {row, col, {"key"}, {"entry"}};
  if (op.reduces == Reduces::kByGroup) return {row, col, {"group"}, {"channel"}};
  if (op.ranks()) return {row, col, {"rank"}};
  if (op.has_queries(signature.options)) return {row, col, {"query"}};
  return {row, col};
}

/// To a parameter, all the axes that make up the rows are kPerRow.
AxisSet operand_axes(const Op& op, int index, const Signature& signature, AxisSet rows) {
  const Parameter& parameter = op.parameters[index];
  if (op.is_keyed()) return op.axes_of(index, signature.options, has_bags(op, signature));
  if (parameter.shape == Shape::kChannels) return kPerGroup | kPerChannel;
  if (parameter.shape == Shape::kGroups) return kPerRow | kPerGroup;
  if (parameter.shape == Shape::kRanks) return kPerRow | kPerRank;
  const AxisSet axes = op.axes_of(index, signature.options);
  return (axes & kPerRow) != 0 && !op.ranks() ? axes | rows : axes;
}

}  // namespace

std::string_view Option::word(int number) const {
  std::string_view rest = words;
  for (; number > 0; --number) rest.remove_prefix(rest.find(' ') + 1);
  return rest.substr(0, rest.find(' '));
}

AxisSet Op::axes_of(int parameter, OptionStates states, bool in_bags) const {
  const Parameter& own = parameters[parameter];
  if (in_bags && own.axes == kPerElement) return kPerBag | kPerColumn;
  if (own.shape == Shape::kRowwise && states[option_for(Role::kRowwise)] != 0)
    return own.axes & ~kPerColumn;
  if (own.shape != Shape::kReduced) return own.axes;
  const int choice = option_for(Role::kReduction);
  return states[choice] + 1 == options[choice].below ? kPerRow : 0;
}

Value Formula::input(std::string_view name) {
  const DType held = has(name) ? dtype(name) : DType::f32;
  const Value value =
      on(name, op_.is_keyed() && is_integer(held) ? Opcode::kLoadInt : Opcode::kLoad, {});
  return held == DType::boolean ? value > 0 : value;
}

Value Formula::option(std::string_view name) {
  return has(name) ? builder_.load(find(name)) : builder_.scalar(op_.option_named(name));
}

Value Formula::integer(std::string_view name) {
  return builder_.make({.opcode = Opcode::kIntScalar, .index = op_.option_named(name)});
}

std::string_view Formula::choice(std::string_view name) const {
  const int index = op_.option_named(name);
  return op_.options[index].word(states_[index]);
}

void Formula::output(std::string_view name, Value value) {
  if (has(name)) builder_.store(find(name), value);
}

void Formula::output(std::string_view name, Value value, Value padding) {
  if (!has(name)) return;
  if (op_.is_keyed()) return void(on(name, Opcode::kStoreInt, {value, padding}));
  if (builder_.program().find(Opcode::kLimit) != kNoNode) on(name, Opcode::kPad, {padding});
  output(name, value);
}

void Formula::refuse(std::string_view name, std::string_view fault) const {
  throw Error(ErrorCode::invalid_argument, formatted("{}: {}: {}", op_.name, name, fault));
}

Program build_program(const Op& op, const Signature& signature) {
  Interface interface = {axes_for(op, signature), {}, {}, op.flush_subnormals};
  const AxisSet rows = interface.row_axes();
  interface.operands.reserve(op.parameters.size());
  for (int i = 0; i < std::ssize(op.parameters); ++i) {
    const Parameter& parameter = op.parameters[i];
    if (const std::optional<DType> dtype = signature[i]) {
      interface.operands.push_back({std::string(parameter.name), *dtype,
                                    operand_axes(op, i, signature, rows), parameter.is_written()});
    }
  }
  for (const Option& option : op.options) interface.scalars.emplace_back(option.name);
  Formula formula(op, signature.options, std::move(interface));
  op.formula(formula);
  Program program = formula.builder_.release();
  verify(program);
  return program;
}

}  // namespace rowjit::ir
