// How the axes of each tensor of a call line up with those of its data. Not for ops on keys.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/call/call.hpp"

namespace rowjit::runtime {

/// Finds the rows and columns of the data, and checks the options.
void find_space(const Call& call, Checked& checked);

/// How many of those a row has, for an op that has either.
std::int64_t groups_or_ranks(const Call& call);

/// Which of kPerRow and kPerColumn a parameter varies over.
inline ir::AxisSet axes_of(const Call& call, int index) {
  const ir::Parameter& parameter = call.op->parameters[index];
  return parameter.shape == ir::Shape::kReduced ? call.op->axes_of(index, option_states(call))
                                                : parameter.axes;
}

/// For Shape::kPlain. Statistics may keep the reduced axes, with size 1, or leave them off.
inline bool has_shape(const Tensor& tensor, const Dims& data, const Checked& checked,
                      ir::AxisSet axes) {
  if (axes == ir::kPerElement) return &tensor.shape() == &data || tensor.shape() == data;
  if (axes == ir::kPerColumn) {
    const int first = checked.first_column_axis;
    bool same = tensor.rank() == checked.end_column_axis - first;
    for (int axis = 0; same && axis < tensor.rank(); ++axis)
      same = tensor.shape()[axis] == data[first + axis];
    return same;
  }
  if (axes == 0) return std::ranges::count(tensor.shape(), 1) == tensor.rank();
  const bool keeps_axes = tensor.rank() == data.size();
  int next = 0;
  for (int axis = 0; axis < data.size(); ++axis) {
    const bool own = !checked.is_column_axis(axis);
    if (!own && !keeps_axes) continue;
    if (next == tensor.rank() || tensor.shape()[next++] != (own ? data[axis] : 1)) return false;
  }
  return next == tensor.rank();
}

/// Throws unless the parameter's tensor has a shape that it may have.
void check_shape(const Call& call, const Checked& checked, int index);

/// The stride, in elements, of a parameter along an axis of the data; 0 if it lacks that axis.
std::int64_t stride_along(const Call& call, const Checked& checked, int index, int axis);

/// The call as the interpreter takes it.
ir::Binding bind(const Call& call, const Checked& checked);
/// The same without its operands.
ir::Binding bind_space(const Call& call, const Checked& checked);

}  // namespace rowjit::runtime
