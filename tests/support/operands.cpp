#include "tests/support/operands.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace rowjit::test {
namespace {

/// Whether the full-shape operands are all dense along one row axis, and not along the columns, and
/// no rows are summed.
bool suits_strided_layout(const Call& call) {
  if (call.tensors[Arg::dweight].defined() || call.tensors[Arg::dbias].defined()) return false;
  const Dims& shape = call.tensors[inputs_of(call.op).front()].shape();
  const int reduced = call.axis < 0 ? call.axis + shape.size() : call.axis;
  const auto all_step = [&](int axis, std::int64_t stride) {
    return std::ranges::all_of(args_of(call.op), [&](Arg arg) {
      const Tensor& tensor = call.tensors[arg];
      return !has_full_shape(arg) || !tensor.defined() || tensor.strides()[axis] == stride;
    });
  };
  bool dense_rows = false;
  bool dense_columns = true;
  std::int64_t cols = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (axis == reduced || (axis > reduced && is_norm(call.op))) {
      dense_columns &= shape[axis] == 1 || all_step(axis, cols);
      cols *= shape[axis];
    } else {
      dense_rows |= all_step(axis, 1);
    }
  }
  return dense_rows && !dense_columns;
}

}  // namespace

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

Arrangement Arrangement::misaligned(const Problem& problem) const {
  Arrangement arrangement = *this;
  arrangement.edge = Edge::start;
  for (const Arg arg : args_of(problem.op())) arrangement.shifts[arg] = 1;
  return arrangement;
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
                                input.shape(), input.strides(), input.device());
  }
  for (const Arg arg : outputs_of(call_.op)) {
    if (!problem.has(arg)) continue;
    if (overwritten_ && has_full_shape(arg)) {
      const Tensor& input = arrays_[*overwritten_]->tensor();
      call_.tensors[arg] =
          Tensor(input.data(), problem.dtype(arg), input.shape(), input.strides(), input.device());
    } else {
      call_.tensors[arg] = allocate(arg);
    }
  }
}

Results Operands::results() const {
  Results results;
  results.strided_order =
      is_gpu(call_.tensors[inputs_of(call_.op).front()].device()) && suits_strided_layout(call_);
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
