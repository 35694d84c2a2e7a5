#include "runtime/verify.hpp"

#include <cmath>
#include <cstring>
#include <limits>
#include <new>

#include "ir/format.hpp"
#include "ir/interpreter.hpp"
#include "ir/keyed_interpreter.hpp"
#include "ir/storage.hpp"
#include "runtime/float_mode.hpp"
#include "runtime/keyed/call.hpp"
#include "runtime/settings.hpp"
#include "runtime/shapes.hpp"

namespace rowjit::runtime {
namespace {

// Of an element's size, or of its tensor's root mean square if that is larger.
constexpr double kTolerance = 0x1p-14;

double unit_of(DType dtype) {
  return dtype == DType::bf16 ? 0x1p-7 : dtype == DType::f16 ? 0x1p-10 : 0x1p-20;
}

/// Calls visit(number, bytes from the data pointer) for each element.
template <class Visit>
void for_each_element(const Tensor& tensor, Visit visit) {
  if (std::ranges::count(tensor.shape(), 0) > 0) return;
  std::array<std::int64_t, kMaxRank> position = {};
  for (std::int64_t number = 0, offset = 0;; ++number) {
    visit(number, offset * size_of(tensor.dtype()));
    int axis = tensor.rank() - 1;
    for (; axis >= 0 && ++position[axis] == tensor.shape()[axis]; position[axis--] = 0)
      offset -= (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    if (axis < 0) return;
    offset += tensor.strides()[axis];
  }
}

/// A call on copies of its tensors, with the same strides. Outputs start as NaN.
class Copy {
 public:
  Copy(const Call& original, const Checked& checked, const DeviceMemory* device) : call(original) {
    for (int i = 0; i < call.size(); ++i) {
      const Tensor& tensor = *original.tensors[i];
      if (!tensor.defined() || call.op->parameters[i].is_by_value()) continue;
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
  [[nodiscard]] bool interpret() const {
    const ir::Program program = program_of(call);
    const Checked checked = check(call);
    return call.op->is_keyed() ? !ir::interpret(program, keyed::bind(call, checked))
                               : !ir::interpret(program, bind(call, checked));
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

  /// Moves each float of the inputs up or down by a little more than rounding would.
  void disturb() {
    std::uint64_t bits = 1;
    for_each_tensor([&](int i) {
      const Tensor& tensor = tensors_[i];
      const DType dtype = tensor.dtype();
      if (!ir::is_float(dtype) || call.op->parameters[i].axes == 0) return;
      // By memory, not by element, since one that is broadcast must move only once.
      for (std::size_t at = starts_[i] % size_of(dtype); at + size_of(dtype) <= memory_[i].size();
           at += size_of(dtype)) {
        bits = bits * 6364136223846793005U + 1442695040888963407U;
        const double moved = ir::load_element(dtype, &memory_[i][at]) *
                             (1 + (bits >> 63 == 0 ? 1 : -1) * unit_of(dtype));
        if (std::isfinite(ir::round_to(dtype, moved)))
          ir::store_element(dtype, &memory_[i][at], moved);
      }
    });
  }

  [[nodiscard]] const std::byte* at(int i, std::int64_t offset) const {
    return memory_[i].data() + starts_[i] + offset;
  }
  [[nodiscard]] double value(int i, std::int64_t offset) const {
    return ir::load_element(tensors_[i].dtype(), at(i, offset));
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

/// Over the finite values of term(offset).
template <class Term>
double root_mean_square(const Tensor& tensor, Term term) {
  double sum = 0, count = 0;
  for_each_element(tensor, [&](std::int64_t, std::int64_t offset) {
    if (const double value = term(offset); std::isfinite(value)) sum += value * value, ++count;
  });
  return std::sqrt(sum / std::max(count, 1.0));
}

/// The first difference that is too large, if any. What `disturbed` differs by is allowed too.
std::string compare(const Copy& actual, const Copy& expected, const Copy* disturbed) {
  std::string fault;
  for (int i = 0; i < expected.call.size() && fault.empty(); ++i) {
    const ir::Parameter& parameter = expected.call.op->parameters[i];
    const Tensor& tensor = *expected.call.tensors[i];
    if (!tensor.defined() || !parameter.is_written()) continue;
    const DType dtype = tensor.dtype();
    const auto drift = [&](std::int64_t offset) {
      return disturbed == nullptr
                 ? 0
                 : std::abs(disturbed->value(i, offset) - expected.value(i, offset));
    };
    const double usual_size =
        root_mean_square(tensor, [&](std::int64_t at) { return expected.value(i, at); });
    const double usual_drift = root_mean_square(tensor, drift);
    const double least = dtype == DType::f16 ? 0x1p-24 : std::numeric_limits<float>::min();
    for_each_element(tensor, [&](std::int64_t number, std::int64_t offset) {
      if (!fault.empty() ||
          std::memcmp(actual.at(i, offset), expected.at(i, offset), size_of(dtype)) == 0)
        return;
      const double got = actual.value(i, offset), wanted = expected.value(i, offset);
      const double allowed =
          (kTolerance + 2 * unit_of(dtype)) * std::max(std::abs(wanted), usual_size) +
          8 * std::max(drift(offset), usual_drift) + least;
      const bool close =
          std::isfinite(wanted) ? std::abs(got - wanted) <= allowed : !std::isfinite(got);
      if (ir::is_float(dtype) && close) return;
      fault = formatted("element {} of {} is {:.9g}, where the interpreter has {:.9g}", number,
                        parameter.name, got, wanted);
    });
  }
  return fault;
}

}  // namespace

void verify(const detail::Engine& engine, const Compiled& kernel, const Call& call,
            const Checked& checked,
            const std::function<void(const Call&, const Checked&)>& run_kernel,
            const DeviceMemory* device) {
  if (checked.rows == 0) return;
  const FloatMode mode(false);
  std::string fault;
  try {
    const Copy expected(call, checked, device);
    if (!expected.interpret()) return;
    Copy actual(call, checked, device);
    device != nullptr ? actual.run_on(call.data().device(), *device, run_kernel)
                      : run_kernel(actual.call, check(actual.call));
    fault = compare(actual, expected, nullptr);
    if (!fault.empty()) {
      // Where terms cancel, f32 is further from f64 with no fault. The inputs' last bits show that.
      Copy disturbed(call, checked, device);
      disturbed.disturb();
      if (disturbed.interpret()) fault = compare(actual, expected, &disturbed);
    }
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
  if (engine.config().verbose >= 1) log("verified " + name);
}

}  // namespace rowjit::runtime
