#include "ir/ops/op.hpp"

#include <algorithm>

#include "ir/storage.hpp"
#include "ir/verifier.hpp"

namespace rowjit::ir {

int Formula::find(std::string_view name) const {
  const std::vector<Operand>& operands = builder_.program().operands;
  const auto found = std::ranges::find(operands, name, &Operand::name);
  return found == operands.end() ? -1 : static_cast<int>(found - operands.begin());
}

Value Formula::input(std::string_view name) {
  const bool integer = has(name) && is_integer(builder_.program().operands[find(name)].dtype);
  return on(name, integer ? Opcode::kLoadInt : Opcode::kLoad, {});
}

Value Formula::option(std::string_view name) {
  if (has(name)) return builder_.load(find(name));
  const std::vector<std::string>& scalars = builder_.program().scalars;
  return builder_.scalar(static_cast<int>(std::ranges::find(scalars, name) - scalars.begin()));
}

void Formula::output(std::string_view name, Value value) {
  if (has(name)) builder_.store(find(name), value);
}

void Formula::output(std::string_view name, Value value, Value padding) {
  if (has(name)) on(name, Opcode::kStoreInt, {value, padding});
}

Program build_program(const Op& op, const Signature& signature) {
  Interface interface = {{{"row", false}, {"col", true}}, {}, {}, op.flush_subnormals};
  if (op.is_keyed()) interface.axes.insert(interface.axes.end(), {{"key"}, {"entry"}});
  interface.operands.reserve(op.parameters.size());
  for (std::size_t i = 0; i < op.parameters.size(); ++i) {
    const Parameter& parameter = op.parameters[i];
    if (const std::optional<DType> dtype = signature[i]) {
      interface.operands.push_back(
          {std::string(parameter.name), *dtype, parameter.axes, parameter.is_written()});
    }
  }
  for (const Option& option : op.options) interface.scalars.emplace_back(option.name);
  Formula formula(std::move(interface));
  op.formula(formula);
  Program program = formula.builder_.release();
  verify(program);
  return program;
}

std::span<const Op* const> all_ops() {
  static constexpr std::array kOps = {
      &kLayerNorm,     &kLayerNormBackward, &kRmsNorm,    &kRmsNormBackward,
      &kSoftmax,       &kSoftmaxBackward,   &kLogSoftmax, &kLogSoftmaxBackward,
      &kUnique,        &kSegmentSum,        &kDedupSum,   &kSparseSgd,
      &kSparseAdagrad, &kSparseAdam};
  return kOps;
}

}  // namespace rowjit::ir
