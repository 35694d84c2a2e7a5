#include "tests/support/operands.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace rowjit::test {

Arrangement Arrangement::with_strides(const Dims& strides, Edge edge) {
  Arrangement arrangement{.edge = edge};
  for (const Arg arg : {Arg::x, Arg::y, Arg::dy, Arg::dx}) arrangement.strides[arg] = strides;
  return arrangement;
}

Arrangement Arrangement::transposed(const Problem& problem, Edge edge) {
  return with_strides({1, problem.rows()}, edge);
}

Arrangement Arrangement::scattered(const Problem& problem, Edge edge) {
  return with_strides({(2 * problem.cols()) + 1, 2}, edge);
}

Arrangement Arrangement::in_place(const Problem& problem) const {
  Arrangement arrangement = *this;
  arrangement.overwrite = inputs_of(problem.op()).front();
  return arrangement;
}

Operands::Operands(const Problem& problem, const Arrangement& arrangement)
    : overwritten_(arrangement.overwrite),
      call_{.op = problem.op(), .eps = problem.eps(), .axis = problem.axis()} {
  const auto allocate = [&](Arg arg) {
    return arrays_[arg]
        .emplace(problem.dtype(arg), problem.shape(arg), arrangement.strides[arg], arrangement.edge,
                 arrangement.shifts[arg])
        .tensor();
  };
  for (const Arg arg : inputs_of(call_.op)) {
    if (!problem.has(arg)) continue;
    const Tensor input = allocate(arg);
    write(input, problem.input(arg));
    call_.tensors[arg] = Tensor(static_cast<const void*>(input.data()), input.dtype(),
                                input.shape(), input.strides());
  }
  for (const Arg arg : outputs_of(call_.op)) {
    if (!problem.has(arg)) continue;
    if (overwritten_ && has_full_shape(arg)) {
      const Tensor& input = arrays_[*overwritten_]->tensor();
      call_.tensors[arg] = Tensor(input.data(), problem.dtype(arg), input.shape(), input.strides());
    } else {
      call_.tensors[arg] = allocate(arg);
    }
  }
}

Results Operands::results() const {
  Results results;
  for (const Arg arg : outputs_of(call_.op)) {
    if (call_.tensors[arg].defined()) results[arg] = read(call_.tensors[arg]);
  }
  return results;
}

std::string Operands::damage(const Problem& problem) const {
  for (const Arg arg : inputs_of(call_.op)) {
    if (arrays_[arg] && arg != overwritten_ &&
        !same_bits(read(call_.tensors[arg]), problem.input(arg))) {
      return std::string("the input ") + name_of(arg) + " changed";
    }
  }
  for (const Arg arg : args_of(call_.op)) {
    if (arrays_[arg] && !arrays_[arg]->gaps_intact()) {
      return std::string("a write fell beside the elements of ") + name_of(arg);
    }
  }
  return {};
}

bool Operands::unwritten() const {
  return std::ranges::all_of(outputs_of(call_.op), [&](Arg arg) {
    return !arrays_[arg] || std::ranges::all_of(read(call_.tensors[arg]),
                                                [](double value) { return std::isnan(value); });
  });
}

std::string Operands::describe() const {
  std::ostringstream text;
  for (const Arg arg : args_of(call_.op)) {
    const Tensor& tensor = call_.tensors[arg];
    if (!tensor.defined()) continue;
    text << name_of(arg) << " at " << tensor.data() << ", strides " << to_string(tensor.strides())
         << '\n';
  }
  return text.str();
}

}  // namespace rowjit::test
