#include "problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <utility>

#include "base/elements.hpp"
#include "ir/error_bound.hpp"
#include "runtime/call/interpret.hpp"
#include "runtime/kernels/compare.hpp"

namespace rowjit::tools::selftest {
namespace {

// Kernels compute in f32, so an output is off by some roundings of the terms that made it. Those
// are about as large as the output or, after cancellation, as its tensor's root mean square.
constexpr double kArithmeticError = 32 * 0x1p-24;

/// The step between values of a 16-bit dtype. Two results that differ at all may round that far
/// apart.
double last_place(DType dtype, double value) {
  if (!is_float(dtype) || size_of(dtype) > 2) return 0;
  const int exponent = std::max(std::ilogb(value), info(dtype).min_exponent);
  return std::ldexp(1.0, exponent - info(dtype).fraction_bits);
}

Buffers outputs_of(Operands& operands, Device device, const Context& context) {
  Buffers outputs = operands.outputs;
  runtime::Call call = operands.call;
  const Storage read = add_tensors(call, operands.inputs), written = add_tensors(call, outputs);
  run_on(device, call, read, written, {.context = &context});
  return outputs;
}

Buffers interpret(Operands& operands) {
  static const Context kInterpreter({.jit = Jit::off, .num_threads = 1});
  return outputs_of(operands, {}, kInterpreter);
}

/// The least or the largest results that are right.
Buffers bound_of(Operands& operands, ir::Bound bound) {
  Buffers outputs = operands.outputs;
  runtime::Call call = operands.call;
  add_tensors(call, operands.inputs);
  add_tensors(call, outputs);
  std::ignore =
      runtime::interpret(error_bound(program_of(call), bound), call, runtime::check(call));
  return outputs;
}

Buffers saved_by_forward(const ir::Op& op, const Trial& trial) {
  if (forward_of(op) == nullptr) return {};
  Operands forward = make_operands(*forward_of(op), trial, {});
  Buffers saved = interpret(forward);
  saved.merge(forward.inputs);
  return saved;
}

}  // namespace

const ir::Op* forward_of(const ir::Op& op) {
  for (const ir::Op* other : ir::all_ops()) {
    if (std::string(other->name) + "_backward" == op.name) return other;
  }
  return nullptr;
}

Problem::Problem(const ir::Op& op, const Trial& trial)
    : operands_(make_operands(op, trial, saved_by_forward(op, trial))),
      expected_(interpret(operands_)) {}

Deviation Problem::check(Device device, const Context& context) {
  runtime::Tolerance tolerance = {kArithmeticError, last_place};
  // A frequent key's sum would raise a root mean square, and with it the other rows' tolerance.
  if (operands_.call.op->is_keyed()) tolerance.typical = 1;
  Deviation worst;
  std::array<Buffers, 2> bounds;
  for (auto& [name, actual] : outputs_of(operands_, device, context)) {
    Buffer& expected = expected_.at(name);
    // A draw near a boundary may fall on either side.
    tolerance.is_right = [&, &output = name](double got, double /*wanted*/, std::int64_t offset) {
      if (!operands_.call.op->orders()) return false;
      if (bounds[0].empty())
        bounds = {bound_of(operands_, ir::Bound::kLeast), bound_of(operands_, ir::Bound::kMost)};
      const auto bound = [&](int side) {
        return load_element(expected.tensor.dtype(), &bounds[side].at(output).bytes[offset]);
      };
      return bound(0) <= got && got <= bound(1);
    };
    const runtime::Difference found = compare(actual.view(), expected.view(), tolerance);
    worst.of_tolerance = std::max(worst.of_tolerance, found.of_tolerance);
    if (found.is_wrong()) {
      return {found.of_tolerance,
              fmt::format("element {} of {} is {:.9g}, expected {:.9g} within {:.2g}",
                          found.element, name, found.actual, found.expected, found.allowed)};
    }
    // Once the elements are the same, only the gaps can differ.
    const auto copy = [&, &to = actual](std::int64_t /*number*/, std::int64_t offset) {
      std::copy_n(&expected.bytes[offset], size_of(to.tensor.dtype()), &to.bytes[offset]);
    };
    runtime::for_each_element(expected.tensor, copy);
    if (actual.bytes != expected.bytes) return {HUGE_VAL, "a gap in " + name + " was written"};
  }
  return worst;
}

}  // namespace rowjit::tools::selftest
