#include "runtime/kernels/steps/calls.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/format.hpp"
#include "jit/plan.hpp"
#include "runtime/call/by_name.hpp"
#include "runtime/call/shapes.hpp"

namespace rowjit::runtime {
namespace {

using ir::Length;
using ir::Place;

/// Those whose rows lie along several axes, with no one step between their elements.
StepNeeds::Operands uneven_operands(const Call& call, const Checked& checked) {
  StepNeeds::Operands uneven;
  const int last = checked.end_column_axis - 1;
  for (int index = 0; index < call.size() && last > checked.first_column_axis; ++index) {
    if (!call.tensors[index]->defined() || (axes_of(call, index) & ir::kPerColumn) == 0) continue;
    std::int64_t even = stride_along(call, checked, index, last);
    for (int axis = last; axis >= checked.first_column_axis; even *= call.data().shape()[axis--]) {
      if (call.data().shape()[axis] != 1 && stride_along(call, checked, index, axis) != even)
        uneven[index] = true;
    }
  }
  return uneven;
}

}  // namespace

StepCalls::StepCalls(const Call& call, const Checked& checked, bool in_f64,
                     std::int64_t batch_elements)
    : call_(call),
      checked_(checked),
      steps_(call.op->user->steps),
      needs_(*call.op, signature_of(call), uneven_operands(call, checked), in_f64),
      shape_(call.data().shape()),
      ranks_(groups_or_ranks(call)),
      most_rows_(checked.rows) {
  check_axes();
  if (batch_elements > 0) choose_batches(batch_elements);
  for (int number = 0; number < std::ssize(steps_.temporaries); ++number) {
    const ir::Temporary& temporary = steps_.temporaries[number];
    if (temporary.length.kind == Length::Kind::kUniform) check_k(temporary.length);
    if (!needs_.has_memory(number)) continue;
    const std::int64_t count =
        ((temporary.axes & ir::kPerRow) != 0 ? most_rows_ : 1) *
        (temporary.axes == ir::kPerElement ? length_of(temporary.length) : 1);
    offsets_[number] =
        std::exchange(bytes_, bytes_ + jit::padded(count * size_of(needs_.dtype(number))));
  }
}

std::int64_t StepCalls::length_of(const Length& length) const {
  if (length.kind == Length::Kind::kUniform) {
    const ir::Node& k = length.k;
    return static_cast<std::int64_t>(k.opcode == ir::Opcode::kScalar ? call_.scalars[k.index]
                                                                     : k.number);
  }
  const Length::Kind kind = length.kind == Length::Kind::kLongest ? length.within : length.kind;
  return kind == Length::Kind::kColumns ? checked_.cols : ranks_;
}

void StepCalls::check_k(const Length& length) const {
  const bool is_option = length.k.opcode == ir::Opcode::kScalar;
  const double k = is_option ? call_.scalars[length.k.index] : length.k.number;
  const std::int64_t most = length_of({length.within});
  if (k >= 1 && k <= static_cast<double>(most) && k == std::trunc(k)) return;
  const ir::Op& op = *call_.op;
  if (!is_option && k == 1) {
    refuse(op, op.parameters[op.data].name,
           formatted("expected rows that are not empty, to find the largest, got shape {}",
                     text_of(call_.data().shape())));
  }
  refuse(op, is_option ? op.options[length.k.index].name : "kth_largest",
         formatted("expected a whole number from 1 to the row length, {}, got {}", most, k));
}

void StepCalls::check_axes() const {
  const int column_axes = checked_.end_column_axis - checked_.first_column_axis;
  if (shape_.size() < kMaxRank || column_axes > 1) return;
  for (const ir::Step& step : steps_.list) {
    const auto* const formula = std::get_if<ir::FormulaStep>(&step);
    if (formula == nullptr || !formula->row_for_each_rank || !needs_.form_of(step)) continue;
    const ir::Op& op = *call_.op;
    refuse(op, op.parameters[op.data].name,
           formatted("expected at most {} axes, as a formula that goes on from the indices of "
                     "top_k needs one more, got shape {}",
                     kMaxRank - 1, text_of(shape_)),
           ErrorCode::unsupported);
  }
}

void StepCalls::choose_batches(std::int64_t elements) {
  if (!steps_.rows_are_apart || checked_.rows * checked_.cols <= elements) return;
  for (int index = 0; index < call_.size(); ++index) {
    // The gradient of an input that is broadcast is a sum over rows.
    const Tensor& tensor = *call_.tensors[index];
    const ir::Parameter& parameter = call_.op->parameters[index];
    if (tensor.defined() && parameter.is_written() && parameter.axes == ir::kPerElement &&
        tensor.shape() != shape_) {
      return;
    }
  }
  int axis = 0;
  while (axis < checked_.first_column_axis && shape_[axis] == 1) ++axis;
  if (axis == checked_.first_column_axis) return;
  const std::int64_t unit = checked_.rows / shape_[axis];
  most_rows_ = std::min(checked_.rows, std::max(unit, elements / checked_.cols));
  batch_axis_ = axis;
  batch_size_ = most_rows_ / unit;
}

bool StepCalls::next_batch() {
  first_ = first_ < 0 ? 0 : first_ + batch_size_;
  if (batch_axis_ < 0) return first_ == 0;
  shape_[batch_axis_] = std::min(batch_size_, call_.data().shape()[batch_axis_] - first_);
  return shape_[batch_axis_] > 0;
}

StepCalls::View StepCalls::view_of_operand(int index) const {
  const Tensor& tensor = *call_.tensors[index];
  const int first = checked_.first_column_axis, end = checked_.end_column_axis;
  const bool by_rank = call_.op->parameters[index].shape == ir::Shape::kRanks;
  View view = {static_cast<std::byte*>(tensor.data()), tensor.dtype()};
  if (!by_rank && axes_of(call_, index) == 0) return view;
  for (int axis = 0; axis < shape_.size(); ++axis) {
    if (checked_.is_column_axis(axis)) continue;
    view.strides[axis] =
        by_rank ? tensor.strides()[axis] : stride_along(call_, checked_, index, axis);
  }
  view.step = by_rank ? tensor.strides()[first] : stride_along(call_, checked_, index, end - 1);
  if (batch_axis_ >= 0) view.data += first_ * view.strides[batch_axis_] * size_of(view.dtype);
  return view;
}

StepCalls::View StepCalls::view_of(Place place) const {
  const Tensor& data = call_.data();
  if (place.kind == Place::Kind::kNone) return {static_cast<std::byte*>(data.data()), data.dtype()};
  if (place.kind == Place::Kind::kOperand) return view_of_operand(place.index);
  const ir::Temporary& temporary = steps_.temporaries[place.index];
  if (needs_.is_replaced(place.index)) return view_of_operand(temporary.operand);
  View view = {memory_ + offsets_[place.index], needs_.dtype(place.index), {}, 1};
  if (temporary.axes == 0) return view;
  // A value for each element lies as in a row-major tensor of the data's shape.
  const std::int64_t length = temporary.axes == ir::kPerElement ? length_of(temporary.length) : 1;
  const bool is_element =
      temporary.axes == ir::kPerElement && temporary.length.kind == Length::Kind::kColumns;
  std::int64_t stride = is_element ? 1 : length;
  for (int axis = shape_.size() - 1; axis >= 0; --axis) {
    if (is_element && axis == checked_.end_column_axis - 1) view.step = stride;
    view.strides[axis] = stride;
    if (is_element || !checked_.is_column_axis(axis)) stride *= shape_[axis];
  }
  if (place.kind == Place::Kind::kLast) view.data += (length - 1) * size_of(view.dtype);
  if (place.kind == Place::Kind::kLast || temporary.axes == ir::kPerRow) view.step = 0;
  return view;
}

Tensor StepCalls::slice_of_operand(int index) const {
  const Tensor& tensor = *call_.tensors[index];
  const ir::AxisSet axes = axes_of(call_, index);
  if (batch_axis_ < 0 || (axes & ir::kPerRow) == 0) return tensor;
  const int own = batch_axis_ - (axes == ir::kPerElement ? shape_.size() - tensor.rank() : 0);
  if (own < 0 || tensor.shape()[own] == 1) return tensor;
  Dims shape = tensor.shape();
  shape[own] = shape_[batch_axis_];
  return {static_cast<std::byte*>(tensor.data()) +
              first_ * tensor.strides()[own] * size_of(tensor.dtype()),
          tensor.dtype(), shape, tensor.strides(), tensor.device()};
}

Tensor StepCalls::like_the_data(const View& view, ir::AxisSet axes) const {
  if (axes != ir::kPerElement) return in_rows(view, axes, 0, false);
  Dims strides = shape_;
  std::int64_t step = view.step;
  for (int axis = shape_.size() - 1; axis >= 0; --axis) {
    strides[axis] = checked_.is_column_axis(axis) ? std::exchange(step, step * shape_[axis])
                                                  : view.strides[axis];
  }
  return {view.data, view.dtype, shape_, strides, call_.data().device()};
}

Tensor StepCalls::in_rows(const View& view, ir::AxisSet axes, std::int64_t length,
                          bool row_for_each_rank) const {
  Dims shape, strides;
  const auto add = [&](std::int64_t extent, std::int64_t stride) {
    shape.push_back(extent);
    strides.push_back(stride);
  };
  for (int axis = 0; axis < shape_.size() && axes != 0; ++axis) {
    if (!checked_.is_column_axis(axis)) add(shape_[axis], view.strides[axis]);
  }
  if (row_for_each_rank && axes != 0) add(ranks_, axes == ir::kPerRow ? view.step : 0);
  if (axes == ir::kPerElement) add(length, view.step);
  return {view.data, view.dtype, shape, strides, call_.data().device()};
}

bool StepCalls::make(const ir::Step& step, StepCall& made) const {
  const std::optional<StepNeeds::Form> form = needs_.form_of(step);
  if (!form) return false;
  const ir::Op& op = *form->op;
  const auto* const formula = std::get_if<ir::FormulaStep>(&step);
  const bool is_like_the_call = formula != nullptr && !formula->row_for_each_rank &&
                                formula->length.kind == Length::Kind::kColumns;
  made.call = usual_call(op);
  if (formula != nullptr) made.call.scalars = call_.scalars;
  if (is_like_the_call) made.call.axis = call_.axis;
  for (int i = 0; i < std::ssize(op.parameters); ++i) {
    if (!form->signature[i]) continue;
    const Place place = form->places[i];
    const ir::AxisSet axes = op.parameters[i].axes;
    Tensor& tensor = made.tensors[i];
    made.call.tensors[i] = &tensor;
    if (is_like_the_call) {
      tensor = place.kind == Place::Kind::kOperand ? slice_of_operand(place.index)
                                                   : like_the_data(view_of(place), axes);
    } else if (formula != nullptr) {
      tensor =
          in_rows(view_of(place), axes, length_of(formula->length), formula->row_for_each_rank);
    } else {
      const std::int64_t length = length_of(steps_.temporaries[place.index].length);
      tensor = in_rows(view_of(place), ir::kPerElement, length, false);
      if (i != op.data) set_integer(made.call, op.option_for(ir::Role::kRanks), length);
    }
  }
  return true;
}

std::int64_t StepCalls::largest_k(const Length& length) const {
  const std::int64_t most = length_of(length);
  std::int64_t rows = checked_.rows, first_row = 0, largest = 0;
  if (batch_axis_ >= 0) {
    const std::int64_t unit = checked_.rows / call_.data().shape()[batch_axis_];
    rows = unit * shape_[batch_axis_];
    first_row = unit * first_;
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    std::int64_t position = 0;
    std::memcpy(&position, memory_ + offsets_[length.positions] + 8 * row, sizeof position);
    if (position < 0 || position >= most) {
      refuse(*call_.op, "kth_largest",
             formatted("expected a k from 1 to the row length, {}, got {} at position {}", most,
                       static_cast<double>(position) + 1, first_row + row),
             ErrorCode::invalid_data);
    }
    largest = std::max(largest, position + 1);
  }
  return largest;
}

void StepCalls::shorten(StepCall& select, std::int64_t k) {
  const ir::Op& op = *select.call.op;
  set_integer(select.call, op.option_for(ir::Role::kRanks), k);
  for (int i = 0; i < std::ssize(op.parameters); ++i) {
    if (i == op.data || !select.call.tensors[i]->defined()) continue;
    Tensor& tensor = select.tensors[i];
    Dims shape = tensor.shape();
    shape[shape.size() - 1] = k;
    tensor = Tensor(tensor.data(), tensor.dtype(), shape, tensor.strides(), tensor.device());
  }
}

}  // namespace rowjit::runtime
