#include <cmath>
#include <limits>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "runtime/call/call.hpp"
#include "runtime/call/keyed_shapes.hpp"
#include "runtime/call/overlap.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/call/summed.hpp"

namespace rowjit::runtime {
namespace {

/// Formats only if it is called, and away from the path of a good call.
template <class Fault>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Call& call, int parameter, Fault fault) {
  refuse(*call.op, call.op->parameters[parameter].name, fault());
}

DType wide_dtype(DType data) { return data == DType::f64 ? DType::f64 : DType::f32; }

bool is_allowed(const ir::Parameter& parameter, DType dtype, DType data) {
  const ir::Precision precision = parameter.precision;
  if (precision == ir::Precision::kAny) return is_float(dtype);
  if (precision == ir::Precision::kCast) return dtype == parameter.cast_to;
  if (precision == ir::Precision::kReal || precision == ir::Precision::kNumber)
    return is_float(dtype) || is_integer(dtype);
  if (precision == ir::Precision::kSingleOrDouble)
    return dtype == DType::f32 || dtype == DType::f64;
  if (precision == ir::Precision::kKey) return is_integer(dtype);
  if (precision == ir::Precision::kLikeKeys) return dtype == returned_key_dtype(data);
  if (precision == ir::Precision::kData) return dtype == data;
  if (precision == ir::Precision::kBoolean) return dtype == DType::boolean;
  if (precision == ir::Precision::kIndex) return dtype == DType::i64;
  return dtype == wide_dtype(data) || (precision == ir::Precision::kDataOrWide && dtype == data);
}

/// From the data pointer.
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

/// For a tensor whose span meets that of an earlier parameter, or which is not contiguous.
[[gnu::noinline]] void check_overlap(const Call& call, const Checked& checked, int index) {
  const Tensor& tensor = *call.tensors[index];
  const ir::Parameter& own = call.op->parameters[index];
  if (own.is_written() && !tensor.contiguous() && may_overlap_itself(tensor)) {
    fail(call, index, [&] {
      return formatted(
          "expected elements that do not overlap each other, got shape {} with strides {}",
          text_of(tensor.shape()), text_of(tensor.strides()));
    });
  }
  for (int other = 0; other < index; ++other) {
    const Tensor& before = *call.tensors[other];
    const ir::Parameter& parameter = call.op->parameters[other];
    if (!checked.spans[index].meets(checked.spans[other])) continue;
    if (!own.is_written() && !parameter.is_written()) continue;
    const bool replaceable = may_replace(own, parameter);
    if ((replaceable && is_same_view(tensor, before)) || !may_overlap(tensor, before)) continue;
    fail(call, index, [&] {
      return formatted("expected memory apart from {}{}, got memory that overlaps it",
                       parameter.name, replaceable ? ", or the very same view" : "");
    });
  }
}

[[gnu::noinline]] void check_unusual_option(const Call& call, const ir::Option& option,
                                            double value) {
  if (const int index = call.op->parameter_named(option.name);
      index >= 0 && call.tensors[index]->defined()) {
    if (std::isnan(value)) return;
    refuse(*call.op, option.name, "expected a number or a tensor, got both");
  }
  if (!std::isfinite(value) || value < option.min || value >= option.below ||
      (option.whole && value != std::trunc(value))) {
    if (option.kind == ir::OptionKind::kInteger && option.fixed) {
      refuse(*call.op, option.name,
             formatted("expected {} or more, got {}", option.min,
                       call.integers[&option - call.op->options.data()]));
    }
    if (option.kind == ir::OptionKind::kChoice) {
      refuse(*call.op, option.name,
             formatted("expected one of '{}', got number {}", option.words, value));
    }
    const bool left_out = std::isnan(value) && std::isnan(option.usual);
    const double most = std::nextafter(option.below, 0);
    std::string range = std::isinf(option.min) ? "" : formatted(" of at least {}", option.min);
    if (!std::isinf(option.below)) {
      range += most == std::trunc(most) ? formatted(" and at most {}", most)
                                        : formatted(" and below {}", option.below);
    }
    refuse(*call.op, option.name,
           formatted("expected a {} number{}, got {}",
                     option.kind == ir::OptionKind::kInteger || option.whole ? "whole" : "finite",
                     range, left_out ? "none" : formatted("{}", value)));
  }
  if (value == 0 || call.op->orders() || call.data().dtype() == DType::f64) return;
  refuse(*call.op, option.name,
         formatted("expected 0 or a magnitude that f32 can hold, from 1.2e-38 to 3.4e+38, got {}",
                   value));
}

/// For a call in which something may be broadcast. A kernel stores the terms of a sum unrounded.
[[gnu::noinline]] void check_gradients(const Call& call, Checked& checked) {
  for (int index = 0; index < call.size(); ++index) {
    const int input = call.op->parameters[index].gradient_of;
    const Tensor& tensor = *call.tensors[index];
    if (input < 0 || !tensor.defined()) continue;
    if (call.tensors[input]->defined() && tensor.shape() != call.tensors[input]->shape()) {
      fail(call, index, [&] {
        return formatted("expected shape {}, that of {}, got {}",
                         text_of(call.tensors[input]->shape()), call.op->parameters[input].name,
                         text_of(tensor.shape()));
      });
    }
    if (summed_axes(call, index) == 0) continue;
    checked.dtypes ^= dtype_bits(tensor.dtype(), index) ^ dtype_bits(term_dtype(call), index);
  }
}

/// A template, so that the other ops do not pay for what only those on keys have.
template <bool kKeyed>
Checked check_all(const Call& call, Outputs outputs) {
  Checked checked;
  kKeyed ? keyed::find_space(call, checked) : find_space(call, checked);
  const Tensor& data = call.data();

  const std::array<std::int64_t, 4> elements = {1, checked.rows, checked.cols,
                                                kKeyed ? 0 : checked.rows * checked.cols};
  const std::span<const ir::Parameter> parameters = call.op->parameters;
  std::uint64_t dtypes = 0;
  bool writes = false;
  checked.contiguous = !kKeyed;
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
    dtypes |= dtype_bits(dtype, index);
    if (tensor.device() != data.device()) check_device(call, index);
    const DType deciding = (kKeyed ? *call.tensors[call.op->deciding(parameter)] : data).dtype();
    if (!is_allowed(parameter, dtype, deciding)) check_dtype(*call.op, parameter, dtype, deciding);
    const bool plain = !kKeyed && parameter.shape <= ir::Shape::kBroadcast &&
                       has_shape(tensor, data.shape(), checked, parameter.axes);
    if (!plain) (kKeyed ? keyed::check_shape : check_shape)(call, checked, index);
    const Span span = plain && tensor.contiguous()
                          ? Span{0, elements[parameter.axes] * size_of(dtype)}
                          : span_of(call, index);
    if (tensor.data() == nullptr && span.high > 0) {
      fail(call, index, [&] {
        return "expected memory for shape " + text_of(tensor.shape()) + ", got a null pointer";
      });
    }
    const Span place = checked.spans[index] = span.at(tensor.data());
    if (!tensor.contiguous() || (!plain && parameter.axes == ir::kPerElement))
      checked.contiguous = false;
    // Outputs follow the inputs, but tables that are updated come ahead of them.
    const bool written = kKeyed ? parameter.is_written() : parameter.use == ir::Use::kOutput;
    if (!written && !(kKeyed && writes)) continue;
    writes = true;
    if (written && !tensor.writable()) {
      fail(call, index,
           [] { return "expected a writable tensor, got one made from a pointer to const"; });
    }
    int other = 0;
    while (other < index && !place.meets(checked.spans[other])) ++other;
    if ((other < index || !tensor.contiguous()) && span.high > 0)
      check_overlap(call, checked, index);
  }
  if (!writes && outputs == Outputs::kRequired) refuse_no_output(*call.op);
  checked.dtypes = dtypes;
  if (!kKeyed && !checked.contiguous) check_gradients(call, checked);

  return checked;
}

}  // namespace

ir::OptionStates check_options(const Call& call) {
  using Limits = std::numeric_limits<float>;
  ir::OptionStates states;
  for (int i = 0; i < std::ssize(call.op->options); ++i) {
    const ir::Option& option = call.op->options[i];
    const double value = call.scalars[i], size = std::abs(value);
    if (value == option.usual) continue;
    if (std::isnan(value) && std::isnan(option.usual) && !option.required) continue;
    if (!(value >= option.min && value < option.below && size >= Limits::min() &&
          size <= Limits::max()) ||
        (option.whole && value != std::trunc(value)))
      check_unusual_option(call, option, value);
    if (option.in_key) states.set(i, option.state(value));
  }
  return states;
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
  return call.op->is_keyed() ? check_all<true>(call, outputs) : check_all<false>(call, outputs);
}

DType usual_dtype(const ir::Parameter& parameter, DType data) {
  if (parameter.precision == ir::Precision::kNumber ||
      parameter.precision == ir::Precision::kSingleOrDouble)
    return DType::f32;
  if (parameter.precision == ir::Precision::kBoolean) return DType::boolean;
  if (parameter.precision == ir::Precision::kData) return data;
  if (parameter.precision == ir::Precision::kLikeKeys) return returned_key_dtype(data);
  if (parameter.precision == ir::Precision::kKey && is_integer(data)) return data;
  if (parameter.precision == ir::Precision::kCast) return parameter.cast_to;
  if (parameter.holds_integers()) return DType::i64;
  if (is_integer(data)) return DType::f32;
  const bool is_statistic = parameter.use == ir::Use::kOutput && parameter.axes < ir::kPerElement &&
                            parameter.shape != ir::Shape::kRanks;
  return parameter.precision == ir::Precision::kWide || is_statistic ? wide_dtype(data) : data;
}

void check_dtype(const ir::Op& op, const ir::Parameter& parameter, DType dtype, DType data) {
  if (is_allowed(parameter, dtype, data)) return;
  if (parameter.precision == ir::Precision::kKey)
    refuse(op, parameter.name, formatted("expected an integer dtype, got {}", name_of(dtype)));
  if (parameter.precision == ir::Precision::kReal)
    refuse(op, parameter.name, formatted("expected floats or integers, got {}", name_of(dtype)));
  std::string allowed;
  // The narrow floats come first.
  std::array candidates = kDTypes;
  std::ranges::stable_partition(candidates, [](const DTypeInfo& entry) {
    return is_float(entry.dtype) && size_of(entry.dtype) < 4;
  });
  for (const DType candidate : candidates | std::views::transform(&DTypeInfo::dtype)) {
    if (!is_allowed(parameter, candidate, data)) continue;
    allowed += (allowed.empty() ? "" : " or ") + std::string(name_of(candidate));
  }
  if (parameter.precision == ir::Precision::kCast) {
    allowed += ", as it is a cast";
  } else if (parameter.precision == ir::Precision::kLikeKeys) {
    allowed += returned_key_dtype(data) == data
                   ? ", that of the keys"
                   : formatted(", to go with keys of dtype {}", name_of(data));
  } else if (parameter.precision == ir::Precision::kDataOrWide ||
             parameter.precision == ir::Precision::kData ||
             parameter.precision == ir::Precision::kWide) {
    allowed += formatted(", to go with {} of dtype {}", op.parameters[op.data].name, name_of(data));
  }
  refuse(op, parameter.name, formatted("expected dtype {}, got {}", allowed, name_of(dtype)));
}

}  // namespace rowjit::runtime
