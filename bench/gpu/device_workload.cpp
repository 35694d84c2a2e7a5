#include "bench/gpu/device_workload.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <rowjit/rowjit.hpp>

#include "runtime/cuda/tooling.hpp"

namespace bench {
namespace {

namespace runtime = rowjit::runtime;

constexpr rowjit::Device kGpu = {rowjit::Device::Kind::cuda, 0};

bool has_rows(const cases::Operand& operand) { return operand.span <= cases::Span::row; }

}  // namespace

DeviceWorkload::DeviceWorkload(const cases::Case& tile, std::int64_t copies, const Json& request)
    : host_(tile), copies_(copies), placed_(place()) {
  for (const cases::Call& call : host_.calls())
    calls_.push_back(bind_rowjit(moved(call, placed_), request));
  upload();
}

/// Each tensor is as far from alignment as the host's.
std::vector<DeviceWorkload::Placed> DeviceWorkload::place() const {
  std::vector<Placed> placed;
  for (const cases::Operand& operand : problem().operands) {
    auto* const host = static_cast<std::byte*>(host_.calls()[0].tensors[operand.name].data());
    const bool is_keys = problem().is_keyed() && operand.name == problem().keys_name();
    const std::size_t bytes = cases::element_count(operand.shape) * size_of(operand.dtype) *
                              (is_keys ? host_.calls().size() : 1);
    const std::int64_t times = has_rows(operand) ? copies_ : 1;
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(host) % 16;
    const std::shared_ptr<void> memory = runtime::gpu_allocate(kGpu.index, offset + bytes * times);
    placed.push_back(
        {&operand, {host, bytes}, times, memory, static_cast<std::byte*>(memory.get()) + offset});
  }
  return placed;
}

cases::Call DeviceWorkload::moved(cases::Call call, const std::vector<Placed>& placed) {
  for (const Placed& own : placed) {
    rowjit::Tensor& tensor = call.tensors[own.operand->name];
    rowjit::Dims shape = tensor.shape();
    if (own.copies > 1) shape[0] *= own.copies;
    tensor = {own.start + (static_cast<std::byte*>(tensor.data()) - own.host.data()),
              tensor.dtype(), shape, tensor.strides(), kGpu};
  }
  return call;
}

void DeviceWorkload::prepare(const rowjit::Context& context) {
  const std::size_t bytes = calls_[0].workspace_bytes({.context = &context});
  if (bytes <= workspace_.size()) return;
  workspace_memory_ = runtime::gpu_allocate(kGpu.index, bytes);
  workspace_ = {static_cast<std::byte*>(workspace_memory_.get()), bytes};
}

void DeviceWorkload::enqueue(const rowjit::Context& context, void* stream) {
  calls_[host_.take_turn()].run({.context = &context, .stream = stream, .workspace = workspace_});
}

std::function<void(void*)> DeviceWorkload::copy() const {
  const Copied copied = copied_in(problem());
  const std::size_t bytes = copied.bytes * copies_;
  const cases::Call own = call();
  const std::shared_ptr<void> spare =
      copied.to.empty() ? runtime::gpu_allocate(kGpu.index, bytes) : nullptr;
  void* const to = spare ? spare.get() : own.tensors[copied.to].data();
  return [spare, to, from = own.tensors[copied.from].data(), bytes](void* stream) {
    runtime::gpu_copy(kGpu.index, to, from, bytes, stream);
  };
}

void DeviceWorkload::wait() const {
  std::byte first = {};
  runtime::gpu_download(kGpu.index, &first, placed_[0].start, 1);
}

void DeviceWorkload::upload() const {
  for (const auto& [operand, host, copies, memory, start] : placed_) {
    runtime::gpu_upload(kGpu.index, start, host.data(), host.size());
    for (std::int64_t copy = 1; copy < copies; ++copy)
      runtime::gpu_copy(kGpu.index, start + copy * host.size(), start, host.size(), nullptr);
  }
}

bool DeviceWorkload::download(const Placed& tensor) const {
  const auto& [operand, host, copies, memory, start] = tensor;
  runtime::gpu_download(kGpu.index, host.data(), start, host.size());
  if (copies != copies_) {  // A sum over all rows, of which the tile has one share.
    const rowjit::Tensor& sums = host_.calls()[0].tensors[operand->name];
    cases::Values values = cases::read(sums);
    for (double& value : values) value /= static_cast<double>(copies_);
    cases::write(sums, values);
  }
  std::vector<std::byte> other(copies > 1 ? host.size() : 0);
  for (std::int64_t copy = 1; copy < copies; ++copy) {
    runtime::gpu_download(kGpu.index, other.data(), start + copy * other.size(), other.size());
    if (std::memcmp(other.data(), host.data(), other.size()) != 0) return false;
  }
  return true;
}

cases::Verdict DeviceWorkload::verdict(const rowjit::Context& context) {
  bool copies_agree = true;
  const cases::Verdict result = host_.verdict_of([&] {
    upload();
    enqueue(context, nullptr);
    rowjit::check();
    for (const Placed& tensor : placed_) {
      if (tensor.operand->is_written()) copies_agree &= download(tensor);
    }
  });
  return copies_agree ? result : cases::Verdict{"the copies of a row differ", HUGE_VAL};
}

const cases::Operand* DeviceWorkload::operand_at(std::uintptr_t address) const {
  const auto found = std::ranges::find(placed_, address, [](const Placed& own) {
    return reinterpret_cast<std::uintptr_t>(own.memory.get());
  });
  return found == placed_.end() ? nullptr : found->operand;
}

std::size_t DeviceWorkload::bytes() const {
  std::size_t total = bytes_moved(problem());
  for (const Placed& own : placed_) total += own.host.size() * (own.copies - 1);
  return total;
}

}  // namespace bench
