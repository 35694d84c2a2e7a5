// Runs a user's Program on values, with each tensor in guarded memory on the current device.
#pragma once

#include <map>
#include <rowjit/ir.hpp>
#include <string>

#include "runtime/api/program_access.hpp"
#include "tests/support/cases.hpp"

namespace rowjit::test {

using Named = std::map<std::string, Values>;

inline const std::vector<ir::Operand>& operands_of(const Program& program) {
  return detail::IrAccess::op(program).definition.program.operands;
}

/// Rows, columns, and the dtype of the floats.
struct Matrix {
  std::int64_t rows, cols;
  DType dtype = DType::f64;

  [[nodiscard]] Dims shape(ir::AxisSet axes) const {
    Dims dims;
    if ((axes & ir::kPerRow) != 0) dims.push_back(rows);
    if ((axes & ir::kPerColumn) != 0) dims.push_back(cols);
    return dims;
  }
};

/// Adds those that `inputs` lacks: numbers of f32 from -1 to 1, and masks that mostly hold.
inline Named with_random_inputs(const Program& program, const Matrix& matrix, Named inputs = {}) {
  Random random(inputs.size());
  for (const ir::Operand& operand : operands_of(program)) {
    if (operand.output) continue;
    Values values(element_count(matrix.shape(operand.axes)));
    for (double& value : values) {
      value = round_to(DType::f32, random.uniform(-1, 1));
      if (operand.dtype == DType::boolean) value = value > -0.5 ? 1 : 0;
    }
    inputs.emplace(operand.name, values);
  }
  return inputs;
}

/// Gives every output. `in_place` names, for some outputs, the input that each replaces.
inline Named evaluate(const Program& program, const Matrix& matrix, const Named& inputs,
                      const Context& context = default_context(),
                      const std::map<std::string, std::string>& in_place = {}) {
  std::map<std::string, Array> arrays;
  ProgramArgs args = {program};
  for (const ir::Operand& operand : operands_of(program)) {
    const DType dtype = operand.dtype == DType::boolean ? operand.dtype : matrix.dtype;
    const Array& array =
        arrays.try_emplace(operand.name, dtype, matrix.shape(operand.axes)).first->second;
    if (!operand.output) write(array.tensor(), inputs.at(operand.name));
    args.tensors[operand.name] = array.tensor();
  }
  for (const auto& [output, input] : in_place) args.tensors[output] = arrays.at(input).tensor();
  rowjit::run(args, {.context = &context});
  Named outputs;
  for (const ir::Operand& operand : operands_of(program)) {
    if (operand.output) outputs[operand.name] = read(args.tensors[operand.name]);
  }
  return outputs;
}

/// The message of the Error that `action` throws.
template <class Action>
std::string refusal_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace rowjit::test
