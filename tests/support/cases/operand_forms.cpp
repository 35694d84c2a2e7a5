// The dtype and the shape of each operand, from the op's table. This is apart from the library's
// own inference, which the tests thereby check.
#include <algorithm>

#include "tests/support/cases/memory/array.hpp"
#include "tests/support/cases/problem.hpp"

namespace rowjit::cases {
namespace {

using ir::Precision;
using ir::Reduces;

bool is_among(std::string_view name, const std::vector<std::string>& names) {
  return std::ranges::find(names, name) != names.end();
}

Span span_of(const ir::Parameter& parameter, const Options& options) {
  if ((parameter.axes & ir::kPerKey) != 0) return Span::key;
  if ((parameter.axes & ir::kPerEntry) != 0) return Span::entry;
  if (parameter.shape == ir::Shape::kChannels) return Span::column;
  if (parameter.shape == ir::Shape::kReduced && options.get("reduction").word != "none")
    return Span::call;
  const bool per_column = (parameter.axes & ir::kPerColumn) != 0;
  if ((parameter.axes & ir::kPerRow) != 0) return per_column ? Span::element : Span::row;
  return per_column ? Span::column : Span::call;
}

DType dtype_of(const ir::Parameter& parameter, DType data, DType keys) {
  const DType wide = data == DType::f64 ? DType::f64 : DType::f32;
  switch (parameter.precision) {
    case Precision::kCast:
      return parameter.cast_to;
    case Precision::kAny:
    case Precision::kReal:
      return (parameter.axes & ir::kPerColumn) != 0 ? data : wide;
    case Precision::kData:
    case Precision::kDataOrWide:
      return data;
    case Precision::kWide:
    case Precision::kNumber:
    case Precision::kSingleOrDouble:
      return wide;
    case Precision::kKey:  // Lengths are usually i32, and targets and keys i64.
      return parameter.shape == ir::Shape::kBroadcast ? DType::i32 : DType::i64;
    case Precision::kLikeKeys:
      return returned_key_dtype(keys);
    case Precision::kIndex:
      return DType::i64;
    case Precision::kBoolean:
      break;
  }
  return DType::boolean;
}

Dims keyed_shape(const ir::Op& op, const ir::Parameter& parameter, const Case& form) {
  const bool has_width =
      std::ranges::count(op.parameters, ir::kPerElement, &ir::Parameter::axes) > 0;
  const Dims keys = std::span(form.shape.begin(), form.shape.size() - (has_width ? 1 : 0));
  Dims shape = (parameter.axes & ir::kPerRow) != 0 ? keys : Dims();
  if (parameter.axes == ir::kPerElement && form.shapes.contains("offsets"))
    shape = {form.shapes["offsets"][0] - 1};
  if ((parameter.axes & ir::kPerKey) != 0) shape.push_back(element_count(keys));
  if ((parameter.axes & ir::kPerEntry) != 0) shape.push_back(form.entries);
  if ((parameter.axes & ir::kPerColumn) != 0) shape.push_back(form.shape[form.shape.size() - 1]);
  return shape;
}

Dims shape_of(const ir::Op& op, const ir::Parameter& parameter, Span span, const Case& form,
              const Options& options) {
  if (op.reduces == Reduces::kByKey) return keyed_shape(op, parameter, form);
  if (span == Span::element) return form.shape;
  if (span == Span::call) return {};
  if (parameter.shape == ir::Shape::kChannels) return {form.shape[1]};
  if (parameter.shape == ir::Shape::kGroups) return {form.shape[0], options["groups"].integer};
  const int rank = form.shape.size();
  const std::int64_t first = (options.get("axis", -1).integer + rank) % rank;
  const bool trailing = op.reduces == Reduces::kTrailingAxes;
  Dims shape;
  for (int axis = 0; axis < rank; ++axis) {
    const bool is_column = axis == first || (trailing && axis > first);
    if (is_column == (span == Span::column)) {
      shape.push_back(form.shape[axis]);
    } else if (is_column && trailing) {
      shape.push_back(1);
    } else if (parameter.shape == ir::Shape::kRanks && has_option(op, "k")) {
      shape.push_back(options["k"].integer);
    }
  }
  return shape;
}

}  // namespace

std::vector<Operand> operands_of(const Case& form) {
  const ir::Op& op = table_of(form.op);
  Options options = form.options;
  options.merge(Options(cases_of(form.op).options));
  std::vector<Operand> operands;
  DType keys = DType::i64;
  for (const ir::Parameter& parameter : op.parameters) {
    Operand operand = {.name = parameter.name,
                       .span = span_of(parameter, options),
                       .is_output = parameter.use == ir::Use::kOutput,
                       .is_updated = parameter.use == ir::Use::kUpdate,
                       .is_optional = !parameter.is_required(),
                       .is_option = has_option(op, parameter.name) && parameter.axes == 0};
    const bool is_for_bags = op.is_keyed() && parameter.use == ir::Use::kOptionalInput;
    const bool is_extra =
        operand.is_option || is_for_bags || parameter.shape == ir::Shape::kBroadcast;
    const bool is_asked_for =
        is_among(operand.name, form.with) || (is_for_bags && form.shapes.contains(operand.name));
    const bool is_unwanted =
        operand.is_output && !form.outputs.empty() && !is_among(operand.name, form.outputs);
    if (is_unwanted || is_among(operand.name, form.without) || (is_extra && !is_asked_for)) {
      continue;
    }
    operand.dtype = form.dtypes.get(operand.name, dtype_of(parameter, form.dtype, keys));
    if (parameter.precision == Precision::kKey && !is_for_bags) keys = operand.dtype;
    operand.shape =
        form.shapes.get(operand.name, shape_of(op, parameter, operand.span, form, options));
    operands.push_back(operand);
  }
  return operands;
}

}  // namespace rowjit::cases
