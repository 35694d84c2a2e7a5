#include "problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string_view>

#include "../elements.hpp"

namespace tools::selftest {
namespace {

using rowjit::DType;
using rowjit::detail::NamedCall;
using rowjit::detail::OpSummary;

constexpr std::string_view kBackward = "_backward";

// Kernels compute in f32, so an output is off by some roundings of the terms that made it. Those
// are about as large as the output or, after cancellation, as its tensor's root mean square.
constexpr double kArithmeticError = 32 * 0x1p-24;

const rowjit::Context& interpreter() {
  static const rowjit::Context kContext({.jit = rowjit::Jit::off, .num_threads = 1});
  return kContext;
}

// Not centred on 0, so that a mean which is left out shows.
Buffer random_buffer(DType dtype, const rowjit::Dims& dims, const Shape& data,
                     std::minstd_rand& generator) {
  Buffer buffer = make_buffer(dtype, dims, data);
  std::uniform_real_distribution<float> uniform(-2, 3);
  for (std::size_t at = 0; at < buffer.bytes.size(); at += size_of(dtype)) {
    store_truncated(dtype, uniform(generator), &buffer.bytes[at]);
  }
  return buffer;
}

void run(NamedCall call, Buffers& inputs, Buffers& outputs, rowjit::Device device,
         const rowjit::Context& context) {
  const Storage read = add_tensors(call, inputs);
  const Storage written = add_tensors(call, outputs);
  run_on(device, call, read, written, {.context = &context});
}

struct Operands {
  Buffers inputs;
  Buffers outputs;
};

/// Inputs come from `saved` where it has them. Other required ones have the shape of the data.
Operands make_operands(const OpSummary& op, DType dtype, const Shape& shape, Buffers saved,
                       std::minstd_rand& generator) {
  Operands operands;
  for (const OpSummary::Operand& operand : op.operands) {
    const std::string name(operand.name);
    if (operand.output) continue;
    if (saved.contains(name)) {
      operands.inputs.insert(saved.extract(name));
    } else if (operand.required) {
      operands.inputs[name] = random_buffer(dtype, {shape.rows, shape.cols}, shape, generator);
    }
  }
  NamedCall call = {std::string(op.name), {}, {}};
  add_tensors(call, operands.inputs);
  for (const OpSummary::Operand& operand : op.operands) {
    const std::string name(operand.name);
    if (operands.inputs.contains(name)) continue;
    const rowjit::detail::OutputType type = rowjit::detail::infer_output(call, name);
    if (operand.output) {
      operands.outputs[name] = make_buffer(type.dtype, type.shape, shape);
    } else {
      operands.inputs[name] = random_buffer(type.dtype, type.shape, shape, generator);
    }
  }
  return operands;
}

/// The inputs and outputs of the op whose backward `op` is, if there is one.
Buffers run_forward(const OpSummary& op, DType dtype, const Shape& shape,
                    std::minstd_rand& generator) {
  for (const OpSummary& forward : rowjit::detail::list_ops()) {
    if (fmt::format("{}{}", forward.name, kBackward) != op.name) continue;
    auto [inputs, outputs] = make_operands(forward, dtype, shape, {}, generator);
    run({std::string(forward.name), {}, {}}, inputs, outputs, {}, interpreter());
    inputs.merge(outputs);
    return inputs;
  }
  return {};
}

/// The step between values of a 16-bit dtype. Two results that differ at all may round that far
/// apart.
double last_place(DType dtype, double value) {
  if (dtype == DType::f32 || value == 0) return dtype == DType::f16 ? 0x1p-24 : 0;
  const int exponent = std::ilogb(value);
  return std::ldexp(1.0, dtype == DType::f16 ? std::max(exponent, -14) - 10 : exponent - 7);
}

double root_mean_square(const Buffer& buffer) {
  double squares = 0;
  double count = 0;
  for (std::size_t at = 0; at < buffer.bytes.size(); at += size_of(buffer.dtype)) {
    const double value = load_element(buffer.dtype, &buffer.bytes[at]);
    if (!std::isfinite(value)) continue;
    squares += value * value;
    ++count;
  }
  return std::sqrt(squares / count);
}

Deviation compare_integers(const std::string& name, const Buffer& actual, const Buffer& expected) {
  const std::size_t size = size_of(expected.dtype);
  for (std::size_t at = 0; at < expected.bytes.size(); at += size) {
    const std::int64_t got = load_integer(expected.dtype, &actual.bytes[at]);
    const std::int64_t wanted = load_integer(expected.dtype, &expected.bytes[at]);
    if (got == wanted) continue;
    return {HUGE_VAL,
            fmt::format("element {} of {} is {}, expected {}", at / size, name, got, wanted)};
  }
  return {};
}

Deviation compare(const std::string& name, const Buffer& actual, const Buffer& expected,
                  std::optional<double> given_typical) {
  const DType dtype = expected.dtype;
  if (is_integer(dtype)) return compare_integers(name, actual, expected);
  const std::size_t size = size_of(dtype);
  const double typical = given_typical ? *given_typical : root_mean_square(expected);
  Deviation worst;
  for (std::size_t at = 0; at < expected.bytes.size(); at += size) {
    if (std::equal(&actual.bytes[at], &actual.bytes[at] + size, &expected.bytes[at])) continue;
    const double got = load_element(dtype, &actual.bytes[at]);
    const double wanted = load_element(dtype, &expected.bytes[at]);
    const double tolerance = kArithmeticError * std::max(std::abs(wanted), typical);
    const double rounding = std::isfinite(wanted) ? last_place(dtype, wanted) : 0;
    const double share = (std::abs(got - wanted) - rounding) / tolerance;
    if (!(share <= 1)) {
      return {std::isnan(share) ? HUGE_VAL : share,
              fmt::format("element {} of {} is {:.9g}, expected {:.9g} within {:.2g}", at / size,
                          name, got, wanted, tolerance + rounding)};
    }
    worst.of_tolerance = std::max(worst.of_tolerance, share);
  }
  return worst;
}

}  // namespace

Buffer make_buffer(DType dtype, const rowjit::Dims& dims, const Shape& data) {
  Buffer buffer = {dtype, dims, rowjit::Tensor(nullptr, dtype, dims).strides()};
  if (dims == rowjit::Dims{data.rows, data.cols}) {
    if (data.layout == Layout::transposed) buffer.strides = {1, data.rows};
    if (data.layout == Layout::gapped) buffer.strides = {2 * data.cols + 3, 2};
  }
  std::int64_t elements = 1;
  for (int axis = 0; axis < dims.size(); ++axis)
    elements += (dims[axis] - 1) * buffer.strides[axis];
  buffer.bytes.assign(elements * size_of(dtype), std::byte{0xff});  // A NaN in every dtype.
  return buffer;
}

Storage add_tensors(NamedCall& call, Buffers& buffers) {
  Storage storage;
  for (auto& [name, buffer] : buffers) {
    call.tensors[name] = {buffer.bytes.data(), buffer.dtype, buffer.shape, buffer.strides};
    storage[name] = buffer.bytes;
  }
  return storage;
}

Problem::Problem(const OpSummary& op, DType dtype, const Shape& shape)
    : call_{std::string(op.name), {}, {}} {
  std::minstd_rand generator(shape.cols);
  Operands operands =
      make_operands(op, dtype, shape, run_forward(op, dtype, shape, generator), generator);
  inputs_ = std::move(operands.inputs);
  blank_outputs_ = std::move(operands.outputs);
  expected_ = blank_outputs_;
  run(call_, inputs_, expected_, {}, interpreter());
}

Problem::Problem(NamedCall call, Buffers inputs, Buffers outputs, double typical)
    : call_(std::move(call)),
      typical_(typical),
      inputs_(std::move(inputs)),
      blank_outputs_(std::move(outputs)),
      expected_(blank_outputs_) {
  run(call_, inputs_, expected_, {}, interpreter());
}

Deviation Problem::check(rowjit::Device device, const rowjit::Context& context) {
  Buffers outputs = blank_outputs_;
  run(call_, inputs_, outputs, device, context);
  Deviation worst;
  for (const auto& [name, buffer] : outputs) {
    Deviation deviation = compare(name, buffer, expected_.at(name), typical_);
    if (deviation.of_tolerance > worst.of_tolerance) worst = std::move(deviation);
  }
  return worst;
}

}  // namespace tools::selftest
