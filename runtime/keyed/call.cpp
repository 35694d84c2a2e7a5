#include "runtime/keyed/call.hpp"

#include <algorithm>

#include "ir/format.hpp"
#include "jit/schedule/keyed.hpp"
#include "runtime/overlap.hpp"

namespace rowjit::runtime::keyed {
namespace {

using ir::Parameter;

class Checker {
 public:
  explicit Checker(const Call& call) : call_(call), parameters_(call.op->parameters) {}

  Checked run(Outputs outputs) {
    for (int index = 0; index < call_.size(); ++index) {
      if (parameters_[index].is_required() && !tensor(index).defined()) {
        fail(index, "expected a tensor, got none");
      }
    }
    find_sizes();
    check_options(call_);
    bool has_output = false;
    for (int index = 0; index < call_.size(); ++index) {
      checked_.spans[index] = {0, 0};
      if (!tensor(index).defined()) continue;
      checked_.dtypes |= (static_cast<std::uint64_t>(tensor(index).dtype()) + 1) << 4 * index;
      if (!parameters_[index].is_by_value()) check_tensor(index);
      has_output = has_output || parameters_[index].is_written();
    }
    if (!has_output && outputs == Outputs::kRequired) refuse_no_output(*call_.op);
    if (checked_.entries < 0) {
      const auto count = std::ranges::find(parameters_, ir::kPerEntry, &Parameter::axes);
      fail(static_cast<int>(count - parameters_.begin()), "expected a number, got none");
    }
    return checked_;
  }

 private:
  [[nodiscard]] const Tensor& tensor(int index) const { return *call_.tensors[index]; }
  [[noreturn, gnu::noinline]] void fail(int index, const std::string& fault,
                                        ErrorCode code = ErrorCode::invalid_argument) const {
    refuse(*call_.op, parameters_[index].name, fault, code);
  }

  std::int64_t count_elements(int index) const {
    std::int64_t size = 1;  // Of the axes that are not empty.
    const Dims& shape = tensor(index).shape();
    for (const std::int64_t extent : shape) {
      if (extent < 0) fail(index, "expected no negative extent, got shape " + text_of(shape));
      if (__builtin_mul_overflow(size, std::max<std::int64_t>(extent, 1), &size) ||
          size > kMaxSize) {
        fail(index,
             "the size overflows: expected at most 2^52 elements, got shape " + text_of(shape));
      }
    }
    return std::ranges::count(shape, 0) > 0 ? 0 : size;
  }

  // The first tensor that has an axis sets its size.
  void find_sizes() {
    const int keys = keys_of(*call_.op);
    checked_.rows = count_elements(keys);
    if (checked_.rows > jit::kMaxKeys) {
      fail(keys, formatted("expected at most 2^30 keys, got {}", checked_.rows),
           ErrorCode::unsupported);
    }
    bool has_entries = false;
    for (int index = 0, integer = 0; index < call_.size(); ++index) {
      const Parameter& parameter = parameters_[index];
      has_entries = has_entries || (parameter.axes & ir::kPerEntry) != 0;
      if (parameter.use == ir::Use::kInteger) {
        const std::int64_t value = call_.integers[integer++];
        if (!tensor(index).defined()) continue;
        if (value < 0) fail(index, formatted("expected 0 or more, got {}", value));
        if (parameter.axes == ir::kPerEntry) checked_.entries = value;
      }
      if (!tensor(index).defined() || (parameter.axes & ir::kPerColumn) == 0) continue;
      const Dims& shape = tensor(index).shape();
      const int rank = parameter.axes == ir::kPerElement ? tensor(keys).rank() + 1 : 2;
      if (shape.size() != rank) {
        fail(index, formatted("expected {} axes, {} and then the width, got shape {}", rank,
                              parameter.axes == ir::kPerElement
                                  ? formatted("those of {} of shape {}", parameters_[keys].name,
                                              text_of(tensor(keys).shape()))
                                  : "the rows",
                              text_of(shape)));
      }
      count_elements(index);
      if (checked_.cols < 0) checked_.cols = shape[rank - 1];
      if (checked_.entries < 0 && (parameter.axes & ir::kPerEntry) != 0)
        checked_.entries = shape[0];
    }
    if (checked_.cols < 0) checked_.cols = 1;
    if (!has_entries) checked_.entries = 0;
  }

  void check_tensor(int index) {
    const Parameter& parameter = parameters_[index];
    const Tensor& own = tensor(index);
    if (own.device() != call_.data().device()) check_device(call_, index);
    const bool like_keys = parameter.precision == ir::Precision::kLikeKeys;
    check_dtype(*call_.op, parameter, own.dtype(),
                (like_keys ? tensor(keys_of(*call_.op)) : call_.data()).dtype());
    const Dims shape = keyed::expected_shape(call_, checked_, parameter.axes);
    if (own.shape() != shape && (parameter.axes != 0 || own.shape() != Dims{1})) {
      fail(index,
           formatted("expected shape {}, for {} keys{}, got {}", text_of(shape), checked_.rows,
                     (parameter.axes & ir::kPerColumn) == 0
                         ? ""
                         : formatted(" and a width of {}", checked_.cols),
                     text_of(own.shape())));
    }
    const Span span = span_of(call_, index);
    if (own.data() == nullptr && span.high > 0) {
      fail(index, "expected memory for shape " + text_of(own.shape()) + ", got a null pointer");
    }
    checked_.spans[index] = span.at(own.data());
    if (parameter.is_written() && !own.writable()) {
      fail(index, "expected a writable tensor, got one made from a pointer to const");
    }
    if (parameter.is_written() && span.high > 0 && !own.contiguous() && may_overlap_itself(own)) {
      fail(index,
           formatted(
               "expected elements that do not overlap each other, got shape {} with strides {}",
               text_of(own.shape()), text_of(own.strides())));
    }
    for (int other = 0; other < index; ++other) {
      if ((parameter.is_written() || parameters_[other].is_written()) &&
          checked_.spans[index].meets(checked_.spans[other]) && may_overlap(own, tensor(other))) {
        fail(index, formatted("expected memory apart from {}, got memory that overlaps it",
                              parameters_[other].name));
      }
    }
  }

  const Call& call_;
  std::span<const Parameter> parameters_;
  Checked checked_ = {0, 0, 0, -1, 0, false, {}, -1};
};

/// Adds an axis of the keys outside those that the binding has.
void add_axis(const Call& call, int axis, ir::KeyedBinding& binding) {
  const std::int64_t extent = call.tensors[keys_of(*call.op)]->shape()[axis];
  if (extent == 1) return;
  const int last = binding.rank - 1, next = binding.extents[last] == 1 ? last : last + 1;
  bool merges = next != last;
  for (int i = 0; i < binding.size; ++i) {
    ir::KeyedBinding::View& view = binding.operands[i];
    if ((view.axes & ir::kPerRow) == 0) continue;
    view.row_strides[next] =
        call.tensors[parameter_of(call, i)]->strides()[axis] * size_of(view.dtype);
    merges = merges && view.row_strides[next] == view.row_strides[last] * binding.extents[last];
  }
  binding.extents[merges ? last : next] = extent * (merges ? binding.extents[last] : 1);
  if (!merges) binding.rank = next + 1;
}

}  // namespace

int keys_of(const ir::Op& op) {
  return static_cast<int>(
      std::ranges::find(op.parameters, ir::Precision::kKey, &Parameter::precision) -
      op.parameters.begin());
}

Checked check(const Call& call, Outputs outputs) { return Checker(call).run(outputs); }

Dims expected_shape(const Call& call, const Checked& checked, ir::AxisSet axes) {
  Dims shape;
  if ((axes & ir::kPerRow) != 0) shape = call.tensors[keys_of(*call.op)]->shape();
  if ((axes & ir::kPerKey) != 0) shape.push_back(checked.rows);
  if ((axes & ir::kPerEntry) != 0) shape.push_back(checked.entries);
  if ((axes & ir::kPerColumn) != 0) shape.push_back(checked.cols);
  return shape;
}

ir::KeyedBinding bind(const Call& call, const Checked& checked) {
  ir::KeyedBinding binding;
  binding.positions = checked.rows;
  binding.cols = checked.cols;
  binding.entries = checked.entries;
  binding.scalars = call.scalars;
  binding.rank = 1;
  binding.extents = {1};
  binding.size = 0;
  for (int index = 0, integer = 0; index < call.size(); ++index) {
    const Parameter& parameter = call.op->parameters[index];
    const Tensor& tensor = *call.tensors[index];
    const std::int64_t value = parameter.use == ir::Use::kInteger ? call.integers[integer++] : 1;
    if (!tensor.defined()) continue;
    const ir::AxisSet axes = parameter.is_by_value() ? 0 : parameter.axes;
    const std::int64_t size = size_of(tensor.dtype());
    const bool has_columns = (axes & ir::kPerColumn) != 0;
    const bool has_rows = (axes & (ir::kPerKey | ir::kPerEntry)) != 0;
    binding.operands[binding.size++] = {
        static_cast<std::byte*>(tensor.data()),
        tensor.dtype(),
        axes,
        {has_rows ? tensor.strides()[0] * size : 0},
        has_columns ? (checked.cols > 1 ? tensor.strides()[tensor.rank() - 1] : 1) * size : 0,
        value};
  }
  if (checked.rows == 0) return binding;
  for (int axis = call.tensors[keys_of(*call.op)]->rank() - 1; axis >= 0; --axis) {
    add_axis(call, axis, binding);
  }
  return binding;
}

}  // namespace rowjit::runtime::keyed
