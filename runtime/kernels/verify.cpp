#include "runtime/kernels/verify.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <new>
#include <tuple>

#include "base/elements.hpp"
#include "base/float_mode.hpp"
#include "base/format.hpp"
#include "ir/error_bound.hpp"
#include "jit/lower.hpp"
#include "runtime/api/settings.hpp"
#include "runtime/call/interpret.hpp"
#include "runtime/kernels/compare.hpp"

namespace rowjit::runtime {
namespace {

// Of an element's size, or of its tensor's root mean square if that is larger.
constexpr double kTolerance = 0x1p-14;
// As many roundings, where both the arithmetic and the result are f64.
constexpr double kWideTolerance = 0x1p-43;

double unit_of(DType dtype) {
  return std::ldexp(1.0, is_float(dtype) ? -std::min(info(dtype).fraction_bits, 20) : -20);
}

double least_step(DType dtype, double /*expected*/) {
  constexpr double kLeast = std::numeric_limits<float>::min();
  if (!is_float(dtype)) return kLeast;
  return std::max(kLeast, std::ldexp(1.0, info(dtype).min_exponent - info(dtype).fraction_bits));
}

/// A call on copies of its tensors, with the same strides. Outputs start as NaN.
class Copy {
 public:
  Copy(const Call& original, const Checked& checked, const DeviceMemory* device) : call(original) {
    call.pads = true;  // Whole results are compared.
    for (int i = 0; i < call.size(); ++i) {
      const Tensor& tensor = *original.tensors[i];
      if (!tensor.defined()) continue;
      const auto [low, high] = checked.spans[i];
      // A GPU chooses its kernel by the alignment.
      const std::int64_t skip = low % 16;
      memory_[i].assign(skip + high - low, std::byte{0xff});
      starts_[i] = low == high ? 0 : skip + reinterpret_cast<std::intptr_t>(tensor.data()) - low;
      aim(i, memory_[i].data(), {});
      if (low == high || call.op->parameters[i].use == ir::Use::kOutput) continue;
      void* const to = memory_[i].data() + skip;
      const void* const from = reinterpret_cast<const void*>(low);
      device != nullptr ? device->fetch(to, from, high - low)
                        : void(std::memcpy(to, from, high - low));
    }
  }
  Copy(const Copy&) = delete;
  Copy& operator=(const Copy&) = delete;

  /// False if its data is bad.
  [[nodiscard]] bool interpret(const ir::Program& program) const {
    return !runtime::interpret(program, call, check(call));
  }

  template <class Run>
  void run_on(Device where, const DeviceMemory& device, const Run& run) {
    std::array<std::shared_ptr<void>, ir::kMaxOperands> placed;
    for_each_tensor([&](int i) {
      if (!memory_[i].empty()) placed[i] = device.place(memory_[i].data(), memory_[i].size());
      aim(i, placed[i].get(), where);
    });
    run(call, check(call));
    for_each_tensor([&](int i) {
      if (placed[i]) device.fetch(memory_[i].data(), placed[i].get(), memory_[i].size());
      aim(i, memory_[i].data(), {});
    });
  }

  [[nodiscard]] double value(int i, std::int64_t offset) const {
    return load_element(tensors_[i].dtype(), memory_[i].data() + starts_[i] + offset);
  }

  Call call;

 private:
  template <class Visit>
  void for_each_tensor(Visit visit) {
    for (int i = 0; i < call.size(); ++i) {
      if (tensors_[i].defined()) visit(i);
    }
  }

  void aim(int i, void* memory, Device device) {
    const Tensor& old = *call.tensors[i];
    tensors_[i] = Tensor(static_cast<std::byte*>(memory) + starts_[i], old.dtype(), old.shape(),
                         old.strides(), device);
    call.tensors[i] = &tensors_[i];
  }

  std::array<std::vector<std::byte>, ir::kMaxOperands> memory_;
  std::array<std::int64_t, ir::kMaxOperands> starts_ = {};
  std::array<Tensor, ir::kMaxOperands> tensors_;
};

/// The results that rounding can give for a call's data. They are far apart where terms
/// cancel or a comparison is close, and infinite where a step overflows.
class RightResults {
 public:
  RightResults(const ir::Program& program, DType precision, const Call& call,
               const Checked& checked, const DeviceMemory* device)
      : least_(call, checked, device), most_(call, checked, device) {
    // The data is good, as the program itself has run on it.
    std::ignore = least_.interpret(error_bound(program, ir::Bound::kLeast, precision));
    std::ignore = most_.interpret(error_bound(program, ir::Bound::kMost, precision));
  }

  [[nodiscard]] bool include(double got, int i, std::int64_t offset) const {
    const double least = least_.value(i, offset), most = most_.value(i, offset);
    return (least <= got && got <= most) || (least == -kInfinity && most == kInfinity);
  }

 private:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  Copy least_, most_;
};

/// The first difference that is too large, if any. A float beyond the tolerance is put to
/// is_right(got, tensor, offset).
template <class IsRight>
std::string find_fault(const Copy& actual, const Copy& expected, DType precision,
                       IsRight is_right) {
  for (int i = 0; i < expected.call.size(); ++i) {
    const ir::Parameter& parameter = expected.call.op->parameters[i];
    const Tensor& tensor = *expected.call.tensors[i];
    if (!tensor.defined() || !parameter.is_written()) continue;
    const bool wide = precision == DType::f64 && tensor.dtype() == DType::f64;
    Tolerance tolerance = {wide ? kWideTolerance : kTolerance + 2 * unit_of(tensor.dtype()),
                           least_step};
    tolerance.is_right = [&](double got, double wanted, std::int64_t offset) {
      return (!std::isfinite(wanted) && !std::isfinite(got)) || is_right(got, i, offset);
    };
    // A cast to an integer may fall on the other side of a half, and a draw on that of a boundary.
    // Other integers are exact.
    if (!is_float(tensor.dtype()) && parameter.precision != ir::Precision::kCast &&
        !expected.call.op->orders())
      tolerance.is_right = nullptr;
    const Difference found = compare(*actual.call.tensors[i], tensor, tolerance);
    if (!found.is_wrong()) continue;
    return formatted("element {} of {} is {:.9g}, where the interpreter has {:.9g}", found.element,
                     parameter.name, found.actual, found.expected);
  }
  return {};
}

}  // namespace

void verify(const detail::Dispatcher& dispatcher, const CompiledKernel& kernel, const Call& call,
            const Checked& checked,
            const std::function<void(const Call&, const Checked&)>& run_kernel,
            const DeviceMemory* device) {
  if (checked.rows == 0) return;
  const FloatMode mode(false);
  std::string fault;
  try {
    const ir::Program program = program_of(call);
    const Copy expected(call, checked, device);
    if (!expected.interpret(program)) return;
    Copy actual(call, checked, device);
    device != nullptr ? actual.run_on(call.data().device(), *device, run_kernel)
                      : run_kernel(actual.call, check(actual.call));
    // The bounds cost far more than the results, and most calls need none.
    std::unique_ptr<RightResults> right;
    const DType precision = device != nullptr ? DType::f32 : jit::precision_of(program);
    fault = find_fault(actual, expected, precision, [&](double got, int i, std::int64_t offset) {
      if (call.op->ranks()) return false;  // It computes nothing.
      if (!right) right = std::make_unique<RightResults>(program, precision, call, checked, device);
      return right->include(got, i, offset);
    });
  } catch (const std::bad_alloc&) {
    refuse(*call.op, "ROWJIT_VERIFY", "could not allocate copies of the tensors",
           ErrorCode::out_of_memory);
  }
  const std::string name = print(kernel.descriptor);
  if (!fault.empty()) {
    refuse(*call.op, "ROWJIT_VERIFY", formatted("the kernel '{}' is wrong: {}", name, fault),
           ErrorCode::wrong_kernel);
  }
  kernel.verified = true;
  if (dispatcher.config().verbose >= 1) log("verified " + name);
}

}  // namespace rowjit::runtime
