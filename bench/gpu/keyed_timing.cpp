#include "keyed_timing.hpp"

#include <algorithm>
#include <rowjit/prepared.hpp>

#include "device_arrays.hpp"
#include "workload/keyed_workload.hpp"

namespace bench {
namespace {

using workload::Ids;
using workload::KeyedCase;
using workload::KeyedOp;

/// A keyed workload on the first GPU.
class DeviceKeys {
 public:
  explicit DeviceKeys(const KeyedCase& problem) : host_(problem) {
    device_.upload({&host_.keys, &host_.rows});
  }

  /// Runs the op, and gives its error. That also readies the workspace for `enqueue`.
  double error(const rowjit::Context& context) {
    const DeviceArrays::Arrays results = {&host_.values, &host_.inverse, &host_.count, &host_.sums,
                                          &host_.table,  &host_.m,       &host_.v};
    return host_.error_of([&] {
      device_.upload(results);
      host_.with_arguments(0, device_.placement(), [&](auto*, const auto& args) {
        device_.reserve_workspace(rowjit::workspace_bytes(args, {.context = &context}));
      });
      enqueue(context, nullptr);
      rowjit::check();
      device_.download(results);
    });
  }

  void enqueue(const rowjit::Context& context, void* stream) {
    host_.with_arguments(host_.take_batch(), device_.placement(), [&](auto* op, const auto& args) {
      op(args, {.context = &context, .stream = stream, .workspace = device_.workspace()});
    });
  }

  void enqueue_copy(void* stream) {
    if (host_.problem.op == KeyedOp::unique) return device_.copy(host_.inverse, host_.keys, stream);
    device_.copy(host_.sums, host_.rows, stream);
  }

 private:
  workload::KeyedWorkload host_;
  DeviceArrays device_;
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
  TimedKeyedResult result = {{name_of(problem)}, problem};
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
