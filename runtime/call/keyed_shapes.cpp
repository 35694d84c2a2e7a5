#include "runtime/call/keyed_shapes.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "jit/schedule/keyed.hpp"

namespace rowjit::runtime::keyed {
namespace {

[[noreturn, gnu::noinline]] void fail(const Call& call, int index, const std::string& fault,
                                      ErrorCode code = ErrorCode::invalid_argument) {
  refuse(*call.op, call.op->parameters[index].name, fault, code);
}

std::int64_t count_elements(const Call& call, int index) {
  std::int64_t size = 1;
  const Dims& shape = call.tensors[index]->shape();
  for (const std::int64_t extent : shape) {
    if (!grow_size(size, extent)) refuse_extents(call, index);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : size;
}

ir::AxisSet axes_of(const Call& call, const Checked& checked, int index) {
  return call.op->axes_of(index, checked.options, checked.bags >= 0);
}

/// For a tensor with columns.
void check_rank(const Call& call, int index, ir::AxisSet axes) {
  const int keys = call.op->keys();
  const Dims &shape = call.tensors[index]->shape(), &of_keys = call.tensors[keys]->shape();
  const int rank = axes == ir::kPerElement ? of_keys.size() + 1 : 2;
  if (shape.size() == rank) return;
  const std::string rows =
      axes == ir::kPerElement
          ? formatted("those of {} of shape {}", call.op->parameters[keys].name, text_of(of_keys))
      : (axes & ir::kPerBag) != 0 ? "the bags"
                                  : "the rows";
  const bool may_be_rowwise = call.op->parameters[index].shape == ir::Shape::kRowwise;
  fail(call, index,
       formatted("expected {} axes, {} and then the width, {}got shape {}", rank, rows,
                 may_be_rowwise ? "or the rows alone, " : "", text_of(shape)));
}

/// -1 if the call has no offsets.
std::int64_t count_bags(const Call& call) {
  const int offsets = call.op->parameter_with(ir::Shape::kOffsets), keys = call.op->keys();
  if (offsets < 0 || !call.tensors[offsets]->defined()) return -1;
  const Dims& shape = call.tensors[offsets]->shape();
  if (shape.size() != 1 || shape[0] < 1) {
    fail(call, offsets,
         formatted("expected one axis, with the start of each bag and then the end of the last, "
                   "got shape {}",
                   text_of(shape)));
  }
  if (shape[0] - 1 > jit::kMaxKeys) {
    fail(call, offsets, formatted("expected at most 2^30 bags, got {}", shape[0] - 1),
         ErrorCode::unsupported);
  }
  if (call.tensors[keys]->rank() != 1) {
    fail(call, keys,
         formatted("expected one axis, to go with offsets, got shape {}",
                   text_of(call.tensors[keys]->shape())));
  }
  return shape[0] - 1;
}

}  // namespace

// The first tensor that has an axis sets its size.
void find_space(const Call& call, Checked& checked) {
  for (int index = 0; index < call.size(); ++index) {
    if (call.op->parameters[index].is_required() && !call.tensors[index]->defined())
      fail(call, index, "expected a tensor, got none");
  }
  const int keys = call.op->keys();
  checked.first_column_axis = checked.end_column_axis = 0;
  checked.rows = count_elements(call, keys);
  if (checked.rows > jit::kMaxKeys) {
    fail(call, keys, formatted("expected at most 2^30 keys, got {}", checked.rows),
         ErrorCode::unsupported);
  }
  checked.bags = count_bags(call);
  checked.options = check_options(call);
  if (const int flag = call.op->option_for(ir::Role::kRowwise); flag >= 0)
    checked.options.set(flag, option_state(call, flag));
  checked.cols = checked.entries = -1;
  if (const int option = call.op->option_for(ir::Role::kEntries);
      option >= 0 && checked.options[option] != 0) {
    checked.entries = call.integers[option];
  }
  bool has_entries = false;
  for (int index = 0; index < call.size(); ++index) {
    const ir::AxisSet axes = axes_of(call, checked, index);
    const Tensor& tensor = *call.tensors[index];
    const bool per_entry = (axes & ir::kPerEntry) != 0;
    has_entries = has_entries || per_entry;
    if (!tensor.defined() || (axes & ir::kPerColumn) == 0) continue;
    check_rank(call, index, axes);
    count_elements(call, index);
    if (checked.cols < 0) checked.cols = tensor.shape()[tensor.rank() - 1];
    if (checked.entries < 0 && per_entry) checked.entries = tensor.shape()[0];
  }
  if (checked.cols < 0) checked.cols = 1;
  if (!has_entries) checked.entries = 0;
}

Dims expected_shape(const Call& call, const Checked& checked, int index) {
  const ir::AxisSet axes = axes_of(call, checked, index);
  Dims shape;
  if ((axes & ir::kPerRow) != 0) shape = call.tensors[call.op->keys()]->shape();
  if ((axes & ir::kPerKey) != 0) shape.push_back(checked.rows);
  if ((axes & ir::kPerBag) != 0)
    shape.push_back(checked.bags +
                    (call.op->parameters[index].shape == ir::Shape::kOffsets ? 1 : 0));
  if ((axes & ir::kPerEntry) != 0) {
    if (checked.entries < 0) {
      refuse(*call.op, call.op->options[call.op->option_for(ir::Role::kEntries)].name,
             "expected a number, got none");
    }
    shape.push_back(checked.entries);
  }
  if ((axes & ir::kPerColumn) != 0) shape.push_back(checked.cols);
  return shape;
}

void check_shape(const Call& call, const Checked& checked, int index) {
  const ir::AxisSet axes = axes_of(call, checked, index);
  const Dims& own = call.tensors[index]->shape();
  const Dims shape = keyed::expected_shape(call, checked, index);
  if (own == shape || (axes == 0 && own == Dims{1})) return;
  const std::string rows =
      (axes & ir::kPerBag) != 0
          ? formatted("the {} bags between {} offsets", checked.bags, checked.bags + 1)
      : axes == ir::kPerEntry ? formatted("a table of {} rows", checked.entries)
                              : formatted("{} keys", checked.rows);
  fail(call, index,
       formatted("expected shape {}, for {}{}, got {}", text_of(shape), rows,
                 (axes & ir::kPerColumn) == 0 ? "" : formatted(" and a width of {}", checked.cols),
                 text_of(own)));
}

ir::KeyedBinding bind(const Call& call, const Checked& checked) {
  ir::KeyedBinding binding;
  binding.positions = checked.rows;
  binding.cols = checked.cols;
  binding.entries = checked.entries;
  binding.bags = std::max<std::int64_t>(checked.bags, 0);
  binding.scalars = call.scalars;
  binding.integers = call.integers;
  binding.rank = 1;
  binding.extents = {1};
  binding.size = 0;
  for (int index = 0; index < call.size(); ++index) {
    const Tensor& tensor = *call.tensors[index];
    if (!tensor.defined()) continue;
    const ir::AxisSet axes = axes_of(call, checked, index);
    const std::int64_t size = size_of(tensor.dtype());
    const bool has_columns = (axes & ir::kPerColumn) != 0;
    const bool has_rows = (axes & (ir::kPerKey | ir::kPerEntry | ir::kPerBag)) != 0;
    binding.operands[binding.size++] = {
        static_cast<std::byte*>(tensor.data()),
        tensor.dtype(),
        axes,
        {has_rows ? tensor.strides()[0] * size : 0},
        has_columns ? (checked.cols > 1 ? tensor.strides()[tensor.rank() - 1] : 1) * size : 0};
  }
  if (checked.rows == 0) return binding;
  const Dims& shape = call.tensors[call.op->keys()]->shape();
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    ir::add_axis(binding.rank, binding.extents, shape[axis], [&](auto set_stride) {
      for (int i = 0; i < binding.size; ++i) {
        ir::KeyedBinding::View& view = binding.operands[i];
        if ((view.axes & ir::kPerRow) == 0) continue;
        const Tensor& tensor = *call.tensors[parameter_of(call, i)];
        set_stride(view.row_strides, tensor.strides()[axis] * size_of(view.dtype));
      }
    });
  }
  return binding;
}

}  // namespace rowjit::runtime::keyed
