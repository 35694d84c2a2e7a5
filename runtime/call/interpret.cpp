#include "runtime/call/interpret.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "ir/interpret/interpreter.hpp"
#include "ir/interpret/keyed_interpreter.hpp"
#include "runtime/call/keyed_shapes.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/call/summed.hpp"

namespace rowjit::runtime {

std::optional<ir::DataFault> interpret(const ir::Program& program, const Call& call,
                                       const Checked& checked) {
  if (call.op->is_keyed()) return ir::interpret(program, keyed::bind(call, checked));
  ir::Binding binding = bind(call, checked);
  const TermSums sums(call, checked);
  if (sums.empty()) return ir::interpret(program, binding);

  // The interpreter runs all rows at once, so here the terms are as large as the data.
  std::array<std::vector<std::byte>, ir::kMaxOperands> terms;
  for (int operand = 0; operand < std::ssize(program.operands); ++operand) {
    const int parameter = parameter_of(call, operand);
    if (summed_axes(call, parameter) == 0) continue;
    terms[parameter].resize(checked.rows * checked.cols * size_of(term_dtype(call)));
    binding.operands[operand].data = terms[parameter].data();
    std::ranges::copy(term_strides(call, checked), binding.operands[operand].strides.begin());
  }
  if (const std::optional<ir::DataFault> fault = ir::interpret(program, binding)) return fault;
  std::vector<std::byte> partials(sums.bytes());
  for (int parameter = 0; parameter < call.size(); ++parameter) {
    if (!terms[parameter].empty())
      sums.add(parameter, terms[parameter].data(), 0, checked.rows, partials.data());
  }
  sums.store(partials.data());
  return std::nullopt;
}

}  // namespace rowjit::runtime
