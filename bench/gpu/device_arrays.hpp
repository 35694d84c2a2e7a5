#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <span>

#include "runtime/cuda/tooling.hpp"
#include "workload/arguments.hpp"

namespace bench {

/// Copies of a workload's arrays on the first GPU, and a workspace there.
class DeviceArrays {
 public:
  using Arrays = std::initializer_list<const workload::Array*>;

  workload::Placement placement() {
    return {kGpu, [this](const workload::Array& array) { return address(array); }};
  }

  void upload(Arrays arrays) {
    for (const workload::Array* array : arrays)
      rowjit::runtime::gpu_upload(kGpu.index, address(*array), array->data(), array->bytes());
  }

  void download(Arrays arrays) {
    for (const workload::Array* array : arrays)
      rowjit::runtime::gpu_download(kGpu.index, array->data(), address(*array), array->bytes());
  }

  /// Queues a copy that fills `to`.
  void copy(const workload::Array& to, const workload::Array& from, void* stream) {
    rowjit::runtime::gpu_copy(kGpu.index, address(to), address(from), to.bytes(), stream);
  }

  void reserve_workspace(std::size_t bytes) {
    if (bytes <= workspace_.size()) return;
    workspace_memory_ = rowjit::runtime::gpu_allocate(kGpu.index, bytes);
    workspace_ = {static_cast<std::byte*>(workspace_memory_.get()), bytes};
  }
  [[nodiscard]] std::span<std::byte> workspace() const { return workspace_; }

 private:
  static constexpr rowjit::Device kGpu = {rowjit::Device::Kind::cuda, 0};

  void* address(const workload::Array& array) {
    std::shared_ptr<void>& memory = memory_[&array];
    if (!memory) memory = rowjit::runtime::gpu_allocate(kGpu.index, array.bytes());
    return memory.get();
  }

  std::map<const workload::Array*, std::shared_ptr<void>> memory_;
  std::shared_ptr<void> workspace_memory_;
  std::span<std::byte> workspace_;
};

}  // namespace bench
