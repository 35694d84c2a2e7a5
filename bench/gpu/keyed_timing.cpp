#include "keyed_timing.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <rowjit/detail/gpu.hpp>
#include <rowjit/prepared.hpp>

#include "workload/keyed_workload.hpp"

namespace bench {
namespace {

using workload::Array;
using workload::Ids;
using workload::KeyedCase;
using workload::KeyedOp;

constexpr rowjit::Device kGpu = {rowjit::Device::Kind::cuda, 0};

/// A keyed workload's arrays on the first GPU.
class DeviceKeys {
 public:
  explicit DeviceKeys(const KeyedCase& problem) : host_(problem) {
    for (const Array* array : {&host_.keys, &host_.rows}) upload(*array);
  }

  /// Runs the op, and gives its error. That also readies the workspace for `enqueue`.
  double error(const rowjit::Context& context) {
    const auto results = {&host_.values, &host_.inverse, &host_.count, &host_.sums,
                          &host_.table,  &host_.m,       &host_.v};
    return host_.error_of([&] {
      for (const Array* array : results) upload(*array);
      reserve_workspace(context);
      enqueue(context, nullptr);
      rowjit::check();
      for (const Array* array : results) {
        if (array->bytes() == 0) continue;
        rowjit::detail::gpu_download(kGpu.index, array->data(), address(*array), array->bytes());
      }
    });
  }

  void enqueue(const rowjit::Context& context, void* stream) {
    host_.with_arguments(host_.take_batch(), placement(), [&](auto* op, const auto& args) {
      op(args, {.context = &context, .stream = stream, .workspace = workspace_});
    });
  }

  void enqueue_copy(void* stream) {
    const bool has_rows = host_.problem.op != KeyedOp::unique;
    const Array& to = has_rows ? host_.sums : host_.inverse;
    rowjit::detail::gpu_copy(kGpu.index, address(to), address(has_rows ? host_.rows : host_.keys),
                             to.bytes(), stream);
  }

 private:
  void* address(const Array& array) {
    std::shared_ptr<void>& memory = memory_[&array];
    if (!memory) memory = rowjit::detail::gpu_allocate(kGpu.index, array.bytes());
    return memory.get();
  }

  workload::Placement placement() {
    return {kGpu, [this](const Array& array) { return address(array); }};
  }

  void upload(const Array& array) {
    if (array.bytes() == 0) return;
    rowjit::detail::gpu_upload(kGpu.index, address(array), array.data(), array.bytes());
  }

  void reserve_workspace(const rowjit::Context& context) {
    host_.with_arguments(0, placement(), [&](auto*, const auto& args) {
      const std::size_t bytes = rowjit::workspace_bytes(args, {.context = &context});
      if (bytes <= workspace_.size()) return;
      workspace_memory_ = rowjit::detail::gpu_allocate(kGpu.index, bytes);
      workspace_ = {static_cast<std::byte*>(workspace_memory_.get()), bytes};
    });
  }

  workload::KeyedWorkload host_;
  std::map<const Array*, std::shared_ptr<void>> memory_;
  std::shared_ptr<void> workspace_memory_;
  std::span<std::byte> workspace_;
};

}  // namespace

std::vector<KeyedCase> timed_keyed_cases() {
  constexpr std::int64_t kKeys = 315'805, kEntries = 300'000;
  std::vector<KeyedCase> cases;
  for (const std::int64_t keys : {1033, 10'266, 70'681, 315'805}) {
    cases.push_back({KeyedOp::unique, keys, 1, kEntries, Ids::zipf});
  }
  for (const Ids ids : {Ids::uniform, Ids::half, Ids::times_2_32}) {
    cases.push_back({KeyedOp::unique, kKeys, 1, 0, ids});
  }
  for (const KeyedOp op : workload::kKeyedOps) {
    if (op == KeyedOp::unique) continue;
    cases.push_back({op, 70'681, 32, 100'000, Ids::zipf});
    cases.push_back({op, kKeys, 128, kEntries, Ids::zipf});
  }
  for (const Ids ids : {Ids::uniform, Ids::half}) {
    cases.push_back({KeyedOp::sparse_adam, kKeys, 128, kEntries, ids});
  }
  return cases;
}

TimedKeyedResult measure_keyed(const GpuTimer& timer, KeyedCase problem) {
  if (timer.simulated()) {
    problem.keys = std::min<std::int64_t>(problem.keys, 500);
    problem.bound = std::min<std::int64_t>(problem.bound, 400);
  }
  DeviceKeys work(problem);
  TimedKeyedResult result = {problem};
  const auto time_op = [&](const rowjit::Context& context) {
    result.error = std::max(result.error, work.error(context));
    return timer.time([&](void* stream) { work.enqueue(context, stream); });
  };
  const double exact = time_op(timer.exact());
  const double copy = timer.time([&](void* stream) { work.enqueue_copy(stream); });
  if (!timer.simulated()) result.times = {exact, time_op(timer.classes()), copy};
  result.right = result.error <= workload::KeyedWorkload::tolerance();
  return result;
}

}  // namespace bench
