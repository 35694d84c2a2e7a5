#include "ir/ops/op.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "base/words.hpp"
#include "ir/verifier.hpp"

namespace rowjit::ir {
namespace {

std::vector<Axis> axes_for(const Op& op, const Signature& signature) {
  const Axis row = {"row", false}, col = {"col", true};
  if (op.is_keyed()) return {row, col, {"key"}, {"entry"}};
  if (op.reduces == Reduces::kByGroup) return {row, col, {"group"}, {"channel"}};
  if (op.ranks()) return {row, col, {"rank"}};
  for (std::size_t i = 0; i < op.parameters.size(); ++i) {
    if (signature[i] && op.parameters[i].axes == kPerQuery) return {row, col, {"query"}};
  }
  return {row, col};
}

/// To a parameter, all the axes that make up the rows are kPerRow.
AxisSet operand_axes(const Op& op, int index, const Signature& signature, AxisSet rows) {
  const Parameter& parameter = op.parameters[index];
  if (op.is_keyed()) return parameter.axes;
  if (parameter.is_by_value()) return 0;
  if (parameter.shape == Shape::kChannels) return kPerGroup | kPerChannel;
  if (parameter.shape == Shape::kGroups) return kPerRow | kPerGroup;
  if (parameter.shape == Shape::kRanks) return kPerRow | kPerRank;
  const AxisSet axes = op.axes_of(index, signature);
  return (axes & kPerRow) != 0 && !op.ranks() ? axes | rows : axes;
}

}  // namespace

std::vector<std::string_view> words_of(const Parameter& choice) {
  return split_words(choice.expects);
}

std::string_view word_of(const Parameter& choice, std::optional<DType> held) {
  std::string_view rest = choice.expects;
  for (int skip = held ? static_cast<int>(*held) + 1 : 0; skip > 0; --skip)
    rest.remove_prefix(rest.find(' ') + 1);
  return rest.substr(0, rest.find(' '));
}

AxisSet Op::axes_of(int parameter, const Signature& signature) const {
  if (parameters[parameter].shape != Shape::kReduced) return parameters[parameter].axes;
  const auto choice = std::ranges::find(parameters, Use::kChoice, &Parameter::use);
  const std::string_view word = word_of(*choice, signature[choice - parameters.begin()]);
  return word.end() == choice->expects.end() ? kPerRow : 0;
}

const Parameter& Formula::parameter(std::string_view name) const {
  return *std::ranges::find(op_.parameters, name, &Parameter::name);
}

Value Formula::input(std::string_view name) {
  const DType held = has(name) ? dtype(name) : DType::f32;
  const Value value =
      on(name, op_.is_keyed() && is_integer(held) ? Opcode::kLoadInt : Opcode::kLoad, {});
  return held == DType::boolean ? value > 0 : value;
}

Value Formula::option(std::string_view name) {
  if (has(name) && !parameter(name).is_by_value()) return builder_.load(find(name));
  return builder_.scalar(index_of(builder_.program().scalars, name));
}

std::string_view Formula::choice(std::string_view name) const {
  return word_of(parameter(name), has(name) ? std::optional(dtype(name)) : std::nullopt);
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
  Formula formula(op, std::move(interface));
  op.formula(formula);
  Program program = formula.builder_.release();
  verify(program);
  return program;
}

bool sums_rows(const Program& program) {
  return std::ranges::any_of(program.nodes, [&](const Node& node) {
    return node.form() == Form::kReduction && (node.varies & program.column_axes()) != 0;
  });
}

std::span<const Op* const> all_ops() {
  static constexpr std::array kOps = {&kLayerNorm,    &kLayerNormBackward,
                                      &kRmsNorm,      &kRmsNormBackward,
                                      &kAddLayerNorm, &kAddLayerNormBackward,
                                      &kAddRmsNorm,   &kAddRmsNormBackward,
                                      &kGroupNorm,    &kGroupNormBackward,
                                      &kL2Normalize,  &kL2NormalizeBackward,
                                      &kSoftmax,      &kSoftmaxBackward,
                                      &kLogSoftmax,   &kLogSoftmaxBackward,
                                      &kCrossEntropy, &kCrossEntropyBackward,
                                      &kTopK,         &kArgmax,
                                      &kInTopK,       &kUnique,
                                      &kSegmentSum,   &kDedupSum,
                                      &kSparseSgd,    &kSparseAdagrad,
                                      &kSparseAdam};
  return kOps;
}

}  // namespace rowjit::ir
