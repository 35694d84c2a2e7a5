// The argument struct of a workload's op, with the tensors on any device.
#pragma once

#include <functional>
#include <rowjit/ops.hpp>

#include "workload/reference.hpp"
#include "workload/workload.hpp"

namespace workload {

/// Where the tensors that stand for a workload's arrays lie.
struct Placement {
  rowjit::Device device = {};
  std::function<void*(const Array&)> address = &Array::data;
  std::int64_t copies = 1;  ///< How many times over they hold its rows.
};

/// Calls `visit` with the op's function and its arguments.
template <class Visit>
void with_arguments(const Workload& work, const Placement& placement, const Visit& visit) {
  using rowjit::DType;
  const Case& problem = work.problem;
  const std::int64_t rows = problem.rows * placement.copies;
  rowjit::Dims shape = {rows, problem.cols};
  if (problem.inner != 1) shape.push_back(problem.inner);
  const auto view = [&](const Array& array, DType dtype, const rowjit::Dims& dims) {
    return rowjit::Tensor(placement.address(array), dtype, dims, {}, placement.device);
  };
  const auto data = [&](const Array& array) { return view(array, problem.dtype, shape); };
  const auto per_col = [&](const Array& array) {
    return view(array, array.dtype(), {problem.cols});
  };
  const auto per_row = [&](const Array& array) { return view(array, DType::f32, {rows, 1}); };
  const rowjit::Tensor in = data(work.x);
  const rowjit::Tensor out = data(work.result);

  switch (problem.op) {
    case Op::layer_norm:
      return visit(rowjit::layer_norm, rowjit::LayerNormArgs{.x = in,
                                                             .weight = per_col(work.weight),
                                                             .bias = per_col(work.bias),
                                                             .y = out,
                                                             .eps = kEps});
    case Op::layer_norm_backward:
      return visit(rowjit::layer_norm_backward,
                   rowjit::LayerNormBackwardArgs{.dy = data(work.dy),
                                                 .x = in,
                                                 .mean = per_row(work.mean),
                                                 .rstd = per_row(work.rstd),
                                                 .weight = per_col(work.weight),
                                                 .dx = out,
                                                 .dweight = per_col(work.dweight),
                                                 .dbias = per_col(work.dbias)});
    case Op::rms_norm:
      return visit(
          rowjit::rms_norm,
          rowjit::RmsNormArgs{.x = in, .weight = per_col(work.weight), .y = out, .eps = kEps});
    case Op::rms_norm_backward:
      return visit(rowjit::rms_norm_backward,
                   rowjit::RmsNormBackwardArgs{.dy = data(work.dy),
                                               .x = in,
                                               .rstd = per_row(work.rstd),
                                               .weight = per_col(work.weight),
                                               .dx = out,
                                               .dweight = per_col(work.dweight)});
    case Op::softmax:
      return visit(rowjit::softmax, rowjit::SoftmaxArgs{.x = in, .y = out, .axis = 1});
    case Op::softmax_backward:
      return visit(rowjit::softmax_backward,
                   rowjit::SoftmaxBackwardArgs{.dy = data(work.dy), .y = in, .dx = out, .axis = 1});
    case Op::log_softmax:
      return visit(rowjit::log_softmax, rowjit::LogSoftmaxArgs{.x = in, .y = out, .axis = 1});
    case Op::log_softmax_backward:
      return visit(
          rowjit::log_softmax_backward,
          rowjit::LogSoftmaxBackwardArgs{.dy = data(work.dy), .y = in, .dx = out, .axis = 1});
  }
}

}  // namespace workload
