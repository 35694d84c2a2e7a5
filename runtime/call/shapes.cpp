#include "runtime/call/shapes.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "runtime/call/keyed_shapes.hpp"

namespace rowjit::runtime {
namespace {

using ir::Reduces;
using ir::Shape;

constexpr int kChannelAxis = 1;
// The two dimensions of a Binding into which a group norm splits that axis.
constexpr int kGroup = kChannelAxis, kChannel = kGroup + 1;

int dimension_of(const Call& call, int axis) {
  return axis + (call.op->reduces == Reduces::kByGroup && axis >= kChannelAxis ? 1 : 0);
}

std::string_view data_name(const Call& call) { return call.op->parameters[call.op->data].name; }

[[noreturn, gnu::cold, gnu::noinline]] void refuse_data_shape(const Call& call,
                                                              std::string_view expected) {
  refuse(*call.op, data_name(call),
         formatted("{}, got shape {}", expected, text_of(call.data().shape())));
}

/// The option that gives the number of groups or of ranks, or -1.
int extent_option(const ir::Op& op) {
  return op.option_for(op.reduces == Reduces::kByGroup ? ir::Role::kGroups : ir::Role::kRanks);
}

void find_columns(const Call& call, Checked& checked) {
  const Tensor& data = call.data();
  const int rank = data.rank();
  if (!data.defined()) refuse(*call.op, data_name(call), "expected a tensor, got none");
  checked.end_column_axis = rank;
  if (call.op->reduces == Reduces::kByGroup) {
    if (rank < 2) refuse_data_shape(call, "expected at least the axes [N, C]");
    checked.first_column_axis = kChannelAxis + 1;
    return;
  }
  if (rank == 0) refuse_data_shape(call, "expected at least one axis");
  if (call.axis < -rank || call.axis >= rank) {
    refuse(*call.op, "axis",
           formatted("expected {} to {} for {} of shape {}, got {}", -rank, rank - 1,
                     data_name(call), text_of(data.shape()), call.axis));
  }
  checked.first_column_axis = call.axis < 0 ? call.axis + rank : call.axis;
  if (call.op->reduces != Reduces::kTrailingAxes)
    checked.end_column_axis = checked.first_column_axis + 1;
}

[[gnu::noinline]] void check_groups_or_ranks(const Call& call, const Checked& checked) {
  const Dims& shape = call.data().shape();
  const std::int64_t given = groups_or_ranks(call);
  const bool groups = call.op->reduces == Reduces::kByGroup;
  if (groups ? shape[kChannelAxis] % given == 0 &&
                   given <= kMaxSize / std::max<std::int64_t>(shape[0], 1)
             : given <= checked.cols) {
    return;
  }
  const int option = extent_option(*call.op);
  if (option < 0 && call.op->fixed_ranks < 0) {
    if (call.op->has_steps) return;  // It has no ranks.
    refuse_data_shape(call, "expected an axis that is not empty");
  }
  refuse(*call.op, option < 0 ? "top_k" : call.op->options[option].name,
         formatted("expected {} {}, for {} of shape {}, got {}",
                   groups ? "a divisor of the channels," : "at most the row length,",
                   groups ? shape[kChannelAxis] : checked.cols, data_name(call), text_of(shape),
                   given));
}

Dims shape_over(const Call& call, const Checked& checked, ir::AxisSet axes, bool keeps_axes) {
  const Dims& data = call.data().shape();
  Dims shape;
  for (int axis = 0; axis < data.size(); ++axis) {
    if ((axes & (checked.is_column_axis(axis) ? ir::kPerColumn : ir::kPerRow)) != 0) {
      shape.push_back(data[axis]);
    } else if (axes == ir::kPerRow && keeps_axes) {
      shape.push_back(1);
    }
  }
  return shape;
}

/// Quicker than without `checked`.
ir::AxisSet axes_of(const Call& call, const Checked& checked, int index) {
  const ir::Parameter& parameter = call.op->parameters[index];
  return parameter.shape == Shape::kReduced ? call.op->axes_of(index, checked.options)
                                            : parameter.axes;
}

bool broadcasts_to(const Dims& shape, const Dims& whole) {
  const int missing = whole.size() - shape.size();
  for (int axis = 0; missing >= 0 && axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && shape[axis] != whole[axis + missing]) return false;
  }
  return missing >= 0;
}

bool is_one_for_each_row(const Call& call, Shape shape) {
  return shape == Shape::kRanks && extent_option(*call.op) < 0 && call.op->fixed_ranks < 0;
}

[[gnu::noinline]] void check_queries(const Call& call, const Checked& checked) {
  const Dims& data = call.data().shape();
  if (!call.op->has_queries(checked.options)) return;
  if (data.size() >= 2 && !checked.is_column_axis(data.size() - 2)) return;
  refuse(*call.op, call.op->options[call.op->option_for(ir::Role::kQueries)].name,
         formatted("expected queries along axis -2, and keys along another, got {} of shape {} "
                   "and axis {}",
                   data_name(call), text_of(data), call.axis));
}

}  // namespace

std::int64_t groups_or_ranks(const Call& call) {
  if (const int option = extent_option(*call.op); option >= 0) return call.integers[option];
  return call.op->fixed_ranks >= 0 ? call.op->fixed_ranks : 1;
}

void find_space(const Call& call, Checked& checked) {
  find_columns(call, checked);
  checked.rows = checked.cols = 1;
  std::int64_t size = 1;  // Of the axes that are not empty.
  for (int axis = 0; axis < call.data().rank(); ++axis) {
    const std::int64_t extent = call.data().shape()[axis];
    if (!grow_size(size, extent)) refuse_extents(call, call.op->data);
    (checked.is_column_axis(axis) ? checked.cols : checked.rows) *= extent;
  }
  checked.options = call.op->options.empty() ? ir::OptionStates() : check_options(call);
  if (checked.options.bits != 0) check_queries(call, checked);
  if (call.op->reduces >= Reduces::kToRanks || call.op->has_steps)
    check_groups_or_ranks(call, checked);
}

Dims expected_shape(const Call& call, const Checked& checked, int index) {
  const ir::Parameter& parameter = call.op->parameters[index];
  if (call.op->is_keyed()) return keyed::expected_shape(call, checked, index);
  const Dims& data = call.data().shape();
  if (parameter.gradient_of >= 0 && call.tensors[parameter.gradient_of]->defined()) {
    const Dims& own = call.tensors[parameter.gradient_of]->shape();
    if (broadcasts_to(own, data)) return own;
  }
  if (parameter.shape == Shape::kChannels) return {data[kChannelAxis]};
  if (parameter.shape == Shape::kGroups) return {data[0], groups_or_ranks(call)};
  if (parameter.shape == Shape::kRanks && !is_one_for_each_row(call, parameter.shape)) {
    Dims shape;
    for (int axis = 0; axis < data.size(); ++axis) {
      if (axis == checked.first_column_axis) shape.push_back(groups_or_ranks(call));
      if (!checked.is_column_axis(axis)) shape.push_back(data[axis]);
    }
    return shape;
  }
  return shape_over(call, checked, axes_of(call, checked, index),
                    call.op->reduces == Reduces::kTrailingAxes);
}

void check_shape(const Call& call, const Checked& checked, int index) {
  const ir::Parameter& parameter = call.op->parameters[index];
  const Tensor& tensor = *call.tensors[index];
  const Dims& data = call.data().shape();
  const ir::AxisSet axes = axes_of(call, checked, index);
  if (parameter.shape == Shape::kBroadcast) {
    const Dims whole = shape_over(call, checked, axes, tensor.rank() >= data.size());
    if (broadcasts_to(tensor.shape(), whole)) return;
    refuse(*call.op, parameter.name,
           formatted("expected a shape that broadcasts to {}, to go with {} of shape {}, got {}",
                     text_of(whole), data_name(call), text_of(data), text_of(tensor.shape())));
  }
  const bool plain =
      parameter.shape <= Shape::kReduced || is_one_for_each_row(call, parameter.shape);
  if (plain ? has_shape(tensor, data, checked, axes)
            : tensor.shape() == expected_shape(call, checked, index))
    return;
  refuse(*call.op, parameter.name,
         formatted("expected shape {}, to go with {} of shape {}, got {}",
                   text_of(expected_shape(call, checked, index)), data_name(call), text_of(data),
                   text_of(tensor.shape())));
}

std::int64_t stride_along(const Call& call, const Checked& checked, int index, int axis) {
  const Tensor& tensor = *call.tensors[index];
  const Shape shape = call.op->parameters[index].shape;
  const int rank = call.data().rank();
  const bool keeps_axes = tensor.rank() == rank;
  if (shape == Shape::kChannels) return axis == kChannelAxis ? tensor.strides()[0] : 0;
  if (shape == Shape::kGroups) return axis <= kChannelAxis ? tensor.strides()[axis] : 0;
  if (shape == Shape::kRanks && keeps_axes) return tensor.strides()[axis];
  const ir::AxisSet axes = axes_of(call, checked, index);
  if ((axes & (checked.is_column_axis(axis) ? ir::kPerColumn : ir::kPerRow)) == 0) return 0;
  if (axes == ir::kPerColumn) return tensor.strides()[axis - checked.first_column_axis];
  int own = axis - (rank - tensor.rank());  // Shapes line up at their ends.
  if (axes == ir::kPerRow && !keeps_axes && axis < checked.first_column_axis)
    own += checked.end_column_axis - checked.first_column_axis;
  return own >= 0 && tensor.shape()[own] == call.data().shape()[axis] ? tensor.strides()[own] : 0;
}

ir::Binding bind_space(const Call& call, const Checked& checked) {
  const int rank = call.data().rank();
  const int queries = call.op->has_queries(checked.options) ? rank - 2 : -1;
  const auto number_of = [](ir::AxisSet axis) { return std::countr_zero(axis); };
  ir::Binding binding;
  binding.rank = dimension_of(call, rank);
  binding.scalars = call.scalars;
  for (int axis = 0; axis < rank; ++axis) {
    binding.extents[dimension_of(call, axis)] = call.data().shape()[axis];
    const ir::AxisSet along_rows = axis == queries ? ir::kPerQuery : ir::kPerRow;
    binding.axes[dimension_of(call, axis)] =
        number_of(checked.is_column_axis(axis) ? ir::kPerColumn : along_rows);
  }
  if (call.op->reduces == Reduces::kByGroup) {
    binding.extents[kChannel] /= binding.extents[kGroup] = groups_or_ranks(call);
    binding.axes[kGroup] = number_of(ir::kPerGroup);
    binding.axes[kChannel] = number_of(ir::kPerChannel);
  }
  return binding;
}

ir::Binding bind(const Call& call, const Checked& checked) {
  const int rank = call.data().rank();
  const bool splits = call.op->reduces == Reduces::kByGroup;
  ir::Binding binding = bind_space(call, checked);
  auto* view = binding.operands.begin();
  for (int index = 0; index < call.size(); ++index) {
    if (!call.tensors[index]->defined()) continue;
    const ir::Parameter& parameter = call.op->parameters[index];
    *view = {static_cast<std::byte*>(call.tensors[index]->data()), {}};
    for (int axis = 0; axis < rank && call.tensors[index]->rank() > 0; ++axis)
      view->strides[dimension_of(call, axis)] = stride_along(call, checked, index, axis);
    if (splits) {
      std::int64_t& channel = view->strides[kChannel];
      view->strides[kGroup] = parameter.shape == Shape::kGroups
                                  ? std::exchange(channel, 0)
                                  : channel * binding.extents[kChannel];
    }
    ++view;
  }
  return binding;
}

}  // namespace rowjit::runtime
