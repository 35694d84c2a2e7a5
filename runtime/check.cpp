
#include <cmath>
#include <limits>

#include "ir/format.hpp"
#include "ir/storage.hpp"
#include "runtime/call.hpp"
#include "runtime/keyed/call.hpp"
#include "runtime/overlap.hpp"

namespace rowjit::runtime {
namespace {

/// Formats only if it is called, and away from the path of a good call.
template <class Fault>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Call& call, int parameter, Fault fault) {
  refuse(*call.op, call.op->parameters[parameter].name, fault());
}

DType wide_dtype(DType data) { return data == DType::f64 ? DType::f64 : DType::f32; }

bool is_allowed(ir::Precision precision, DType dtype, DType data) {
  if (precision == ir::Precision::kAny) return dtype <= DType::f64;
  if (precision == ir::Precision::kNumber) return dtype <= DType::i64;
  if (precision == ir::Precision::kKey) return ir::is_integer(dtype);
  if (precision == ir::Precision::kLikeKeys) return dtype == data;
  if (precision == ir::Precision::kIndex) return dtype == DType::i64;
  return dtype == wide_dtype(data) || (precision == ir::Precision::kDataOrWide && dtype == data);
}

void find_axes(const Call& call, Checked& checked) {
  const Tensor& data = call.data();
  const int parameter = call.op->data, rank = data.rank();
  if (!data.defined()) fail(call, parameter, [] { return "expected a tensor, got none"; });
  if (rank == 0) fail(call, parameter, [] { return "expected at least one axis, got shape []"; });
  if (call.axis < -rank || call.axis >= rank) {
    refuse(*call.op, "axis",
           formatted("expected {} to {} for {} of shape {}, got {}", -rank, rank - 1,
                     call.op->parameters[parameter].name, text_of(data.shape()), call.axis));
  }
  checked.first_column_axis = call.axis < 0 ? call.axis + rank : call.axis;
  checked.end_column_axis =
      call.op->reduces == ir::Reduces::kOneAxis ? checked.first_column_axis + 1 : rank;
  checked.rows = checked.cols = 1;
  std::int64_t size = 1;  // Of the axes that are not empty.
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t extent = data.shape()[axis];
    if (extent < 0) {
      fail(call, parameter,
           [&] { return "expected no negative extent, got shape " + text_of(data.shape()); });
    }
    if (__builtin_mul_overflow(size, std::max<std::int64_t>(extent, 1), &size) || size > kMaxSize) {
      fail(call, parameter, [&] {
        return "the size overflows: expected at most 2^52 elements, got shape " +
               text_of(data.shape());
      });
    }
    (checked.is_column_axis(axis) ? checked.cols : checked.rows) *= extent;
  }
}

/// Statistics may keep the reduced axes, with size 1, or leave them off.
bool has_shape(const Tensor& tensor, const Dims& data, const Checked& checked, ir::AxisSet axes) {
  if (axes == ir::kPerElement) return &tensor.shape() == &data || tensor.shape() == data;
  if (axes == ir::kPerColumn) {
    const int first = checked.first_column_axis;
    bool same = tensor.rank() == checked.end_column_axis - first;
    for (int axis = 0; same && axis < tensor.rank(); ++axis)
      same = tensor.shape()[axis] == data[first + axis];
    return same;
  }
  const bool keeps_axes = tensor.rank() == data.size();
  int next = 0;
  for (int axis = 0; axis < data.size(); ++axis) {
    const bool own = !checked.is_column_axis(axis);
    if (!own && !keeps_axes) continue;
    if (next == tensor.rank() || tensor.shape()[next++] != (own ? data[axis] : 1)) return false;
  }
  return next == tensor.rank();
}

[[noreturn, gnu::noinline]] void refuse_shape(const Call& call, const Checked& checked, int index) {
  const ir::Parameter& parameter = call.op->parameters[index];
  refuse(*call.op, parameter.name,
         formatted("expected shape {}, to go with {} of shape {}, got {}",
                   text_of(expected_shape(call, checked, parameter.axes)),
                   call.op->parameters[call.op->data].name, text_of(call.data().shape()),
                   text_of(call.tensors[index]->shape())));
}

/// For an output whose span meets that of an earlier parameter, or which is not contiguous.
[[gnu::noinline]] void check_overlap(const Call& call, const Checked& checked, int output) {
  const Tensor& tensor = *call.tensors[output];
  if (!tensor.contiguous() && may_overlap_itself(tensor)) {
    fail(call, output, [&] {
      return formatted(
          "expected elements that do not overlap each other, got shape {} with strides {}",
          text_of(tensor.shape()), text_of(tensor.strides()));
    });
  }
  for (int other = 0; other < output; ++other) {
    const Tensor& before = *call.tensors[other];
    if (!checked.spans[output].meets(checked.spans[other])) continue;
    const ir::Parameter& parameter = call.op->parameters[other];
    const bool replaceable = may_replace(call.op->parameters[output], parameter);
    if ((replaceable && is_same_view(tensor, before)) || !may_overlap(tensor, before)) continue;
    fail(call, output, [&] {
      return formatted("expected memory apart from {}{}, got memory that overlaps it",
                       parameter.name, replaceable ? ", or the very same view" : "");
    });
  }
}

[[gnu::noinline]] void check_unusual_option(const Call& call, const ir::Option& option,
                                            double value) {
  for (int index = 0; index < call.size(); ++index) {
    if (call.op->parameters[index].name != option.name || !call.tensors[index]->defined()) continue;
    if (std::isnan(value)) return;
    refuse(*call.op, option.name, "expected a number or a tensor, got both");
  }
  if (!std::isfinite(value) || value < option.min || value >= option.below) {
    const bool left_out = std::isnan(value) && std::isnan(option.usual);
    refuse(*call.op, option.name,
           formatted("expected a finite number of at least {}{}, got {}", option.min,
                     std::isinf(option.below) ? "" : formatted(" and below {}", option.below),
                     left_out ? "none" : formatted("{}", value)));
  }
  if (value == 0 || call.data().dtype() == DType::f64) return;
  refuse(*call.op, option.name,
         formatted("expected 0 or a magnitude that f32 can hold, from 1.2e-38 to 3.4e+38, got {}",
                   value));
}

}  // namespace

std::string text_of(const Dims& dims) {
  std::string text;
  for (const std::int64_t value : dims) text += formatted("{}{}", text.empty() ? "" : ", ", value);
  return formatted("[{}]", text);
}

[[gnu::noinline]] Span span_of(const Call& call, int parameter) {
  const Tensor& tensor = *call.tensors[parameter];
  const std::int64_t size = size_of(tensor.dtype());
  std::int64_t low = 0, high = 1;
  bool overflows = false;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] == 0) return {0, 0};
    std::int64_t reach = 0;
    overflows |= __builtin_mul_overflow(tensor.shape()[axis] - 1, tensor.strides()[axis], &reach) ||
                 reach > kMaxSize || reach < -kMaxSize;
    if (!overflows) (reach < 0 ? low : high) += reach;
  }
  if (overflows) {
    fail(call, parameter, [&] {
      return formatted(
          "the size overflows: expected offsets within 2^52 elements, got shape {} with strides {}",
          text_of(tensor.shape()), text_of(tensor.strides()));
    });
  }
  return {low * size, high * size};
}

[[gnu::noinline]] void check_device(const Call& call, int index) {
  const std::string own = name_of(call.tensors[index]->device());
  const std::string wanted = name_of(call.data().device());
  if (own == wanted) return;
  refuse(*call.op, call.op->parameters[index].name,
         formatted("expected a tensor on {}, to go with {}, got one on {}", wanted,
                   call.op->parameters[call.op->data].name, own));
}

void refuse_no_output(const ir::Op& op) {
  std::string names;
  for (const ir::Parameter& parameter : op.parameters) {
    if (parameter.use == ir::Use::kOutput)
      names += (names.empty() ? "" : ", ") + std::string(parameter.name);
  }
  refuse(op, names, "expected at least one output, got none");
}

void refuse(const ir::Op& op, std::string_view argument, const std::string& fault, ErrorCode code) {
  throw Error(code, formatted("{}: {}: {}", op.name, argument, fault));
}

void check_options(const Call& call) {
  for (std::size_t i = 0; i < call.op->options.size(); ++i) {
    const ir::Option& option = call.op->options[i];
    const double value = call.scalars[i], size = std::abs(value);
    if (value >= option.min && value < option.below && size >= std::numeric_limits<float>::min() &&
        size <= std::numeric_limits<float>::max())
      continue;
    check_unusual_option(call, option, value);
  }
}

void check_workspace(const Call& call, const Spans& spans, std::span<std::byte> workspace) {
  const Span own = Span{0, std::ssize(workspace)}.at(workspace.data());
  for (int index = 0; index < call.size(); ++index) {
    if (!own.meets(spans[index])) continue;
    refuse(*call.op, "workspace",
           formatted("expected memory apart from {}, got memory that overlaps it",
                     call.op->parameters[index].name));
  }
}

Checked check(const Call& call, Outputs outputs) {
  if (call.op->is_keyed()) return keyed::check(call, outputs);
  Checked checked;
  find_axes(call, checked);
  if (!call.op->options.empty()) check_options(call);
  const Tensor& data = call.data();
  const DType data_dtype = data.dtype();
  const std::array<std::int64_t, 4> elements = {1, checked.rows, checked.cols,
                                                checked.rows * checked.cols};
  const std::span<const ir::Parameter> parameters = call.op->parameters;
  std::uint64_t dtypes = 0;
  bool has_output = false;
  checked.contiguous = true;
  for (int index = 0; index < std::ssize(parameters); ++index) {
    const ir::Parameter& parameter = parameters[index];
    const Tensor& tensor = *call.tensors[index];
    if (!tensor.defined()) {
      if (parameter.use == ir::Use::kInput)
        fail(call, index, [] { return "expected a tensor, got none"; });
      checked.spans[index] = {0, 0};
      continue;
    }
    const DType dtype = tensor.dtype();
    if (tensor.device() != data.device()) check_device(call, index);
    if (!is_allowed(parameter.precision, dtype, data_dtype))
      check_dtype(*call.op, parameter, dtype, data_dtype);
    if (!has_shape(tensor, data.shape(), checked, parameter.axes))
      refuse_shape(call, checked, index);
    const Span span = tensor.contiguous() ? Span{0, elements[parameter.axes] * size_of(dtype)}
                                          : span_of(call, index);
    if (tensor.data() == nullptr && span.high > 0) {
      fail(call, index, [&] {
        return "expected memory for shape " + text_of(tensor.shape()) + ", got a null pointer";
      });
    }
    const Span place = checked.spans[index] = span.at(tensor.data());
    dtypes |= (static_cast<std::uint64_t>(dtype) + 1) << 4 * index;
    if (!tensor.contiguous()) checked.contiguous = false;
    if (parameter.use != ir::Use::kOutput) continue;

    has_output = true;
    if (!tensor.writable()) {
      fail(call, index,
           [] { return "expected a writable tensor, got one made from a pointer to const"; });
    }
    int other = 0;
    while (other < index && !place.meets(checked.spans[other])) ++other;
    if ((other < index || !tensor.contiguous()) && span.high > 0)
      check_overlap(call, checked, index);
  }
  if (!has_output && outputs == Outputs::kRequired) refuse_no_output(*call.op);
  checked.dtypes = dtypes;

  return checked;
}

Dims expected_shape(const Call& call, const Checked& checked, ir::AxisSet axes) {
  if (call.op->is_keyed()) return keyed::expected_shape(call, checked, axes);
  const Dims& data = call.data().shape();
  Dims shape;
  for (int axis = 0; axis < data.size(); ++axis) {
    if ((axes & (checked.is_column_axis(axis) ? ir::kPerColumn : ir::kPerRow)) != 0) {
      shape.push_back(data[axis]);
    } else if (axes == ir::kPerRow) {
      shape.push_back(1);
    }
  }
  return shape;
}

DType usual_dtype(const ir::Parameter& parameter, DType data) {
  if (parameter.precision == ir::Precision::kNumber) return DType::f32;
  if (parameter.precision >= ir::Precision::kKey)
    return ir::is_integer(data) && parameter.precision != ir::Precision::kIndex ? data : DType::i64;
  return parameter.precision == ir::Precision::kWide ? wide_dtype(data) : data;
}

void check_dtype(const ir::Op& op, const ir::Parameter& parameter, DType dtype, DType data) {
  if (is_allowed(parameter.precision, dtype, data)) return;
  std::string allowed;
  for (const DType candidate :
       {DType::f16, DType::bf16, DType::f32, DType::f64, DType::i32, DType::i64}) {
    if (!is_allowed(parameter.precision, candidate, data)) continue;
    allowed += (allowed.empty() ? "" : " or ") + std::string(ir::name_of(candidate));
  }
  if (parameter.precision == ir::Precision::kLikeKeys) {
    allowed += ", that of the keys";
  } else if (parameter.precision == ir::Precision::kDataOrWide ||
             parameter.precision == ir::Precision::kWide) {
    allowed +=
        formatted(", to go with {} of dtype {}", op.parameters[op.data].name, ir::name_of(data));
  }
  refuse(op, parameter.name, formatted("expected dtype {}, got {}", allowed, ir::name_of(dtype)));
}

bool writes_anything(const Call& call, const Checked& checked) {
  for (int index = 0; index < call.size(); ++index) {
    const bool output = call.op->parameters[index].use == ir::Use::kOutput;
    if (output && checked.spans[index].high != 0) return true;
  }
  return false;
}

std::string name_of(Device device) {
  return device.kind == Device::Kind::cpu ? "the cpu" : formatted("cuda:{}", device.index);
}

ir::Signature signature_of(const Call& call) {
  ir::Signature signature;
  for (int index = 0; index < call.size(); ++index) {
    if (call.tensors[index]->defined()) signature[index] = call.tensors[index]->dtype();
  }
  return signature;
}

}  // namespace rowjit::runtime
