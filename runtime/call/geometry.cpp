#include "runtime/call/geometry.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/elements.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/call/summed.hpp"

namespace rowjit::runtime {
namespace {

ir::AxisSet kernel_axes(const Call& call, int index) {
  const ir::AxisSet axes = axes_of(call, index);
  const bool one_float_a_row = call.op->parameters[index].shape <= ir::Shape::kReduced &&
                               is_float(call.tensors[index]->dtype());
  return axes != ir::kPerRow || one_float_a_row ? axes : 0;
}

/// The geometry with one axis of each kind, which is right if all tensors are contiguous and the
/// column axes come last.
void find_simple_geometry(const Call& call, const Checked& checked, Geometry& geometry) {
  const std::int64_t cols = checked.cols;
  geometry.rows = geometry.row_axes.extents[0] = checked.rows;
  geometry.cols = geometry.column_axes.extents[0] = cols;
  geometry.row_axes.rank = geometry.column_axes.rank = 1;
  geometry.layout = jit::Layout::contiguous;
  Geometry::Operand* operand = geometry.operands.data();
  geometry.reordered = 0;
  geometry.sums_rows = call.op->sums_rows;
  for (int index = 0; index < call.size(); ++index) {
    const Tensor& tensor = *call.tensors[index];
    if (!tensor.defined()) continue;
    const std::int64_t size = size_of(tensor.dtype());
    const ir::AxisSet axes = kernel_axes(call, index);
    operand->data = static_cast<std::byte*>(tensor.data());
    operand->element_bytes = size;
    operand->dtype = tensor.dtype();
    operand->parameter = index;
    operand->axes = axes;
    operand->output = call.op->parameters[index].use == ir::Use::kOutput;
    if (operand->output && axes == ir::kPerColumn) geometry.sums_rows = true;
    operand->summed = false;
    operand->dense_columns = true;
    operand->column_strides[0] = (axes & ir::kPerColumn) != 0 ? size : 0;
    operand->row_strides[0] = axes == ir::kPerElement ? size * cols
                              : axes == ir::kPerRow   ? size
                                                      : 0;
    ++operand;
  }
  geometry.size = static_cast<int>(operand - geometry.operands.data());
}

/// Adds an axis of the data outside those already in `axes`.
void add_data_axis(const Call& call, const Checked& checked, int axis, Geometry& geometry,
                   Axes& axes, PerAxis Geometry::Operand::* strides) {
  ir::add_axis(axes.rank, axes.extents, call.data().shape()[axis], [&](auto set_stride) {
    for (Geometry::Operand& operand : std::span(geometry.operands).first(geometry.size)) {
      const std::int64_t stride = operand.axes == 0 || operand.summed
                                      ? 0
                                      : stride_along(call, checked, operand.parameter, axis);
      set_stride(operand.*strides, stride * operand.element_bytes);
    }
  });
}

bool has_dense_columns(const Geometry& geometry, const Geometry::Operand& operand) {
  std::int64_t dense = operand.element_bytes;
  for (int axis = 0; axis < geometry.column_axes.rank;
       dense *= geometry.column_axes.extents[axis++]) {
    if (operand.column_strides[axis] != dense) return geometry.cols == 1;
  }
  return true;
}

[[gnu::noinline]] void merge_axes(const Call& call, const Checked& checked, Geometry& geometry) {
  for (Geometry::Operand& operand : std::span(geometry.operands).first(geometry.size)) {
    if (summed_axes(call, operand.parameter) == 0) continue;
    operand.summed = geometry.sums_rows = true;
    operand.dtype = term_dtype(call);
    operand.element_bytes = size_of(operand.dtype);
    operand.row_strides[0] = 0;
  }
  geometry.row_axes.extents[0] = geometry.column_axes.extents[0] = 1;
  for (int axis = checked.end_column_axis - 1; axis >= checked.first_column_axis; --axis) {
    add_data_axis(call, checked, axis, geometry, geometry.column_axes,
                  &Geometry::Operand::column_strides);
  }
  bool dense = true;
  for (int i = 0; i < geometry.size; ++i) {
    Geometry::Operand& operand = geometry.operands[i];
    operand.dense_columns = operand.summed || has_dense_columns(geometry, operand);
    dense = dense && (operand.dense_columns || operand.axes != ir::kPerElement);
  }

  // Rows may be taken in any order, unless they are summed. The strided layout wants the axis with
  // the least stride innermost.
  const bool try_strided =
      !dense && checked.rows > 1 && !geometry.sums_rows && geometry.column_axes.rank == 1;
  const Tensor& data = call.data();
  std::array<int, kMaxRank>& order = geometry.row_order;
  int count = 0;
  for (int axis = data.rank() - 1; axis >= 0; --axis) {
    if (checked.is_column_axis(axis) || data.shape()[axis] == 1) continue;
    int place = count++;
    for (; try_strided && place > 0 &&
           std::abs(data.strides()[order[place - 1]]) > std::abs(data.strides()[axis]);
         --place) {
      order[place] = order[place - 1];
    }
    order[place] = axis;
  }
  if (try_strided) geometry.reordered = count;
  for (int i = 0; i < count; ++i)
    add_data_axis(call, checked, order[i], geometry, geometry.row_axes,
                  &Geometry::Operand::row_strides);
  const auto dense_rows = [](const Geometry::Operand& operand) {
    return operand.axes != ir::kPerElement || operand.row_strides[0] == operand.element_bytes;
  };
  if (try_strided && std::all_of(geometry.operands.begin(),
                                 geometry.operands.begin() + geometry.size, dense_rows)) {
    geometry.layout = jit::Layout::strided;
  }
}

}  // namespace

void find_geometry(const Call& call, const Checked& checked, Geometry& geometry) {
  find_simple_geometry(call, checked, geometry);
  if (!checked.contiguous || checked.end_column_axis != call.data().rank())
    merge_axes(call, checked, geometry);
}

}  // namespace rowjit::runtime
