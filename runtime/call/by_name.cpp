#include "runtime/call/by_name.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "runtime/call/keyed_shapes.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/call/summed.hpp"

namespace rowjit::runtime {
namespace {

using ir::OptionKind;

void choose(Call& call, int option, std::string_view word) {
  const ir::Option& choice = call.op->options[option];
  call.scalars[option] = word == choice.word(0) ? 0 : find_word(*call.op, choice, word);
}

template <class Number>
[[noreturn, gnu::cold, gnu::noinline]] void refuse_value(const ir::Op& op, int option,
                                                         std::string_view expected, Number value) {
  refuse(op, option == kAxisOption ? "axis" : op.options[option].name,
         formatted("expected {}, got {}",
                   option == kAxisOption ? "the number of an axis" : expected, value));
}

}  // namespace

Call usual_call(const ir::Op& op) {
  static constinit const Tensor kLeftOut;
  Call call;
  call.op = &op;
  call.axis = -1;
  call.tensors.fill(&kLeftOut);
  call.scalars = {};
  call.integers = {};
  for (std::size_t i = 0; i < op.options.size(); ++i) {
    const double usual = call.scalars[i] = op.options[i].usual;
    if (op.options[i].kind == OptionKind::kInteger && !std::isnan(usual))
      call.integers[i] = static_cast<std::int64_t>(usual);
  }
  return call;
}

int find_option(const ir::Op& op, std::string_view name) {
  if (const int option = op.option_named(name); option >= 0) {
    if (!op.options[option].is_implied()) return option;
    refuse(op, name,
           formatted("expected no such option, as it follows from the shape of {}",
                     op.parameters[op.parameter_with(ir::Shape::kRowwise)].name));
  }
  if (name == "axis" && op.has_axis()) return kAxisOption;
  refuse(
      op, name,
      op.parameter_named(name) < 0 ? "there is no such option" : "expected a tensor, got a number");
}

void set_number(Call& call, int option, double value) {
  if (option != kAxisOption && call.op->options[option].kind == OptionKind::kNumber) {
    call.scalars[option] = value;
    return;
  }
  if (value != std::trunc(value)) refuse_value(*call.op, option, "a whole number", value);
  // From 2^53 on a double stands for several integers, and so might name the wrong key.
  if (std::abs(value) >= 0x1p53)
    refuse_value(*call.op, option, "an int64, or a float below 2^53 in magnitude", value);
  set_integer(call, option, static_cast<std::int64_t>(value));
}

void set_integer(Call& call, int option, std::int64_t value) {
  if (option == kAxisOption) {
    if (std::abs(static_cast<double>(value)) > 1e9) refuse_value(*call.op, option, "", value);
    call.axis = static_cast<int>(value);
    return;
  }
  const OptionKind kind = call.op->options[option].kind;
  if (kind == OptionKind::kChoice)
    return choose(call, option, value == 1 ? "true" : std::to_string(value));
  if (kind == OptionKind::kFlag && value != 0 && value != 1)
    refuse_value(*call.op, option, "0 or 1", value);
  call.scalars[option] = static_cast<double>(value);
  call.integers[option] = value;
}

void set_tensor(Call& call, std::string_view name, const Tensor& tensor) {
  const ir::Op& op = *call.op;
  if (op.parameter_named(name) < 0 && op.option_named(name) >= 0)
    refuse(op, name, "expected a number, got a tensor");
  call.tensors[find_parameter(op, name)] = &tensor;
}

void set_word(Call& call, std::string_view name, std::string_view word) {
  const int option = call.op->option_named(name);
  if (option < 0 || call.op->options[option].kind != OptionKind::kChoice)
    refuse(*call.op, name, formatted("there is no such option that takes a word, as '{}'", word));
  choose(call, option, word);
}

OutputType infer_output(const Call& call, std::string_view name) {
  const Checked checked = check(call, Outputs::kOptional);
  return guess_output(call, checked, find_parameter(*call.op, name));
}

Checked guess_space(const Call& call) {
  Checked space;
  call.op->is_keyed() ? keyed::find_space(call, space) : find_space(call, space);
  return space;
}

OutputType guess_output(const Call& call, const Checked& space, int index) {
  const ir::Parameter& parameter = call.op->parameters[index];
  const Tensor& deciding = *call.tensors[call.op->deciding(parameter)];
  const Dims shape = expected_shape(call, space, index);
  // Integer data stands for the floats that the call computes in.
  const bool is_converted = call.op->user != nullptr && is_integer(deciding.dtype());
  const DType dtype = usual_dtype(parameter, is_converted ? term_dtype(call) : deciding.dtype());
  const bool is_sum = parameter.gradient_of >= 0 && repeated_axes(shape, call.data().shape()) != 0;
  return {is_sum && dtype != DType::f64 ? DType::f32 : dtype, shape};
}

}  // namespace rowjit::runtime
