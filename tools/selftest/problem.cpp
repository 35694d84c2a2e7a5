#include "problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/elements.hpp"

namespace rowjit::tools::selftest {
namespace {

// Kernels compute in f32, so an output is off by some roundings of the terms that made it. Those
// are about as large as the output or, after cancellation, as its tensor's root mean square.
constexpr double kArithmeticError = 32 * 0x1p-24;

const Context& interpreter() {
  static const Context kContext({.jit = Jit::off, .num_threads = 1});
  return kContext;
}

void run(runtime::Call call, Buffers& inputs, Buffers& outputs, Device device,
         const Context& context) {
  const Storage read = add_tensors(call, inputs);
  const Storage written = add_tensors(call, outputs);
  run_on(device, call, read, written, {.context = &context});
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
  if (is_integer(dtype) || dtype == DType::boolean) return compare_integers(name, actual, expected);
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

Buffer make_buffer(DType dtype, const Dims& dims, const Shape& data) {
  Buffer buffer = {dtype, dims, Tensor(nullptr, dtype, dims).strides()};
  if (dims == Dims{data.rows, data.cols}) {
    if (data.layout == Layout::transposed) buffer.strides = {1, data.rows};
    if (data.layout == Layout::gapped) buffer.strides = {2 * data.cols + 3, 2};
  } else if (dims.size() == 3) {
    if (data.layout == Layout::transposed) buffer.strides = {dims[1] * dims[2], 1, dims[1]};
    if (data.layout == Layout::gapped) buffer.strides = {2 * dims[1] * dims[2] + 3, 2 * dims[2], 2};
  }
  std::int64_t elements = 1;
  for (int axis = 0; axis < dims.size(); ++axis)
    elements += (dims[axis] - 1) * buffer.strides[axis];
  buffer.bytes.assign(elements * size_of(dtype), std::byte{0xff});  // A NaN in every dtype.
  return buffer;
}

Storage add_tensors(runtime::Call& call, Buffers& buffers) {
  Storage storage;
  for (auto& [name, buffer] : buffers) {
    buffer.view = {buffer.bytes.data(), buffer.dtype, buffer.shape, buffer.strides};
    set_tensor(call, name, buffer.view);
    storage[name] = buffer.bytes;
  }
  return storage;
}

Problem::Problem(runtime::Call call, Buffers inputs, Buffers outputs, std::optional<double> typical)
    : call_(call),
      typical_(typical),
      inputs_(std::move(inputs)),
      blank_outputs_(std::move(outputs)),
      expected_(blank_outputs_) {
  run(call_, inputs_, expected_, {}, interpreter());
}

Buffers Problem::operands() const {
  Buffers all = expected_;
  all.insert(inputs_.begin(), inputs_.end());
  return all;
}

Deviation Problem::check(Device device, const Context& context) {
  Buffers outputs = blank_outputs_;
  run(call_, inputs_, outputs, device, context);
  Deviation worst;
  for (const auto& [name, buffer] : outputs) {
    Deviation deviation = compare(name, buffer, expected_.at(name), typical_);
    if (deviation.of_tolerance > worst.of_tolerance) worst = std::move(deviation);
  }
  return worst;
}

}  // namespace rowjit::tools::selftest
