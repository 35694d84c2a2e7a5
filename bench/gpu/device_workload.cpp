#include "device_workload.hpp"

#include <cmath>
#include <cstring>
#include <rowjit/prepared.hpp>
#include <vector>

#include "runtime/cuda/tooling.hpp"

namespace bench {
namespace {

using workload::Array;

constexpr rowjit::Device kGpu = {rowjit::Device::Kind::cuda, 0};

}  // namespace

DeviceWorkload::DeviceWorkload(const workload::Case& tile, std::int64_t copies)
    : host_(tile), copies_(copies) {
  for (Array* output : {&host_.result, &host_.dweight, &host_.dbias}) output->fill_with_nan();
  const auto placed = [this](const Array& array) { return place(array); };
  with_arguments(host_, {kGpu, placed, copies_}, [](auto*, const auto&) {});
}

void DeviceWorkload::prepare(const rowjit::Context& context) {
  with_arguments(host_, placement(), [&](auto*, const auto& args) {
    const std::size_t bytes = rowjit::workspace_bytes(args, {.context = &context});
    if (bytes <= workspace_.size()) return;
    workspace_memory_ = rowjit::runtime::gpu_allocate(kGpu.index, bytes);
    workspace_ = {static_cast<std::byte*>(workspace_memory_.get()), bytes};
  });
}

std::size_t DeviceWorkload::workspace_bytes(const rowjit::Context& context,
                                            std::int64_t copies) const {
  std::vector<std::shared_ptr<void>> untouched;
  const auto allocate = [&](const Array& array) {
    return untouched
        .emplace_back(rowjit::runtime::gpu_allocate(
            kGpu.index, array.bytes() * (is_per_column(array) ? 1 : copies)))
        .get();
  };
  std::size_t bytes = 0;
  with_arguments(host_, {kGpu, allocate, copies}, [&](auto*, const auto& args) {
    bytes = rowjit::workspace_bytes(args, {.context = &context});
  });
  return bytes;
}

void DeviceWorkload::enqueue(const rowjit::Context& context, void* stream) const {
  with_arguments(host_, placement(), [&](auto* op, const auto& args) {
    op(args, {.context = &context, .stream = stream, .workspace = workspace_});
  });
}

void DeviceWorkload::enqueue_copy(void* stream) const {
  rowjit::runtime::gpu_copy(kGpu.index, addresses_.at(&host_.result), addresses_.at(&host_.x),
                            host_.x.bytes() * copies_, stream);
}

void DeviceWorkload::wait() const {
  std::byte first = {};
  rowjit::runtime::gpu_download(kGpu.index, &first, addresses_.at(&host_.x), 1);
}

double DeviceWorkload::error(const rowjit::Context& context) {
  bool copies_agree = true;
  const double error = host_.error_of([&] {
    for (const Array* blank : {&host_.result, &host_.dweight, &host_.dbias}) {
      if (addresses_.contains(blank)) upload(*blank);
    }
    enqueue(context, nullptr);
    copies_agree = download_result();
    for (Array* sum : {&host_.dweight, &host_.dbias}) {
      if (addresses_.contains(sum)) download_sum(*sum);
    }
  });
  return copies_agree ? error : HUGE_VAL;
}

workload::Placement DeviceWorkload::placement() const {
  return {kGpu, [this](const Array& array) -> void* { return addresses_.at(&array); }, copies_};
}

bool DeviceWorkload::is_per_column(const Array& array) const {
  return &array == &host_.weight || &array == &host_.bias || &array == &host_.dweight ||
         &array == &host_.dbias;
}

/// Copies it to new memory on the device, which is as far from alignment as the host's.
std::byte* DeviceWorkload::place(const Array& array) {
  const bool per_column = is_per_column(array);
  const std::size_t bytes = array.bytes() * (per_column ? 1 : copies_);
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(array.data()) % 16;
  tensor_memory_.push_back(rowjit::runtime::gpu_allocate(kGpu.index, offset + bytes));
  std::byte* const start = static_cast<std::byte*>(tensor_memory_.back().get()) + offset;
  addresses_[&array] = start;
  (per_column ? column_bytes_ : row_bytes_) += bytes;
  if (!per_column) row_tensors_.emplace_back(start, bytes);
  upload(array);
  return start;
}

void DeviceWorkload::upload(const Array& array) {
  std::byte* const first = addresses_.at(&array);
  rowjit::runtime::gpu_upload(kGpu.index, first, array.data(), array.bytes());
  for (std::int64_t copy = 1; copy < copies_ && !is_per_column(array); ++copy) {
    rowjit::runtime::gpu_copy(kGpu.index, first + copy * array.bytes(), first, array.bytes(),
                              nullptr);
  }
}

bool DeviceWorkload::download_result() {
  const Array& result = host_.result;
  const std::byte* const first = addresses_.at(&result);
  rowjit::runtime::gpu_download(kGpu.index, result.data(), first, result.bytes());
  std::vector<std::byte> other(result.bytes());
  for (std::int64_t copy = 1; copy < copies_; ++copy) {
    rowjit::runtime::gpu_download(kGpu.index, other.data(), first + copy * other.size(),
                                  other.size());
    if (std::memcmp(other.data(), result.data(), other.size()) != 0) return false;
  }
  return true;
}

/// Leaves the share of one copy of the rows in `array`.
void DeviceWorkload::download_sum(Array& array) {
  rowjit::runtime::gpu_download(kGpu.index, array.data(), addresses_.at(&array), array.bytes());
  workload::Row values(host_.problem.cols);
  array.read(0, 1, values);
  for (double& value : values) value /= static_cast<double>(copies_);
  array.write(0, 1, values);
}

}  // namespace bench
