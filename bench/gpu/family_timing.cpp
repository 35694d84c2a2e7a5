#include "family_timing.hpp"

#include <algorithm>

#include "../family_cases.hpp"
#include "device_arrays.hpp"

namespace bench {

std::vector<workload::FamilyCase> timed_family_cases() {
  std::vector<workload::FamilyCase> cases;
  for (const FamilyCase& source : family_cases(false)) cases.push_back(source.problem);
  return cases;
}

BesideCopy measure_family(const GpuTimer& timer, workload::FamilyCase problem) {
  if (timer.simulated()) {
    problem.cols = std::min<std::int64_t>(problem.cols, 64);
    problem.rows = std::min(problem.rows, problem.is_group_norm() ? 1 : problem.cols);
  }
  workload::FamilyWorkload work(problem);
  const workload::Workload& plain = *work.plain;
  DeviceArrays device;
  device.upload({&plain.x, &plain.dy, &plain.weight, &plain.bias, &plain.mean, &plain.rstd,
                 &work.addend, &work.mask, &work.per_row});
  const workload::BoundOp op = work.bind(device.placement());

  BesideCopy result = {name_of(problem)};
  const auto time_op = [&](const rowjit::Context& context) {
    device.reserve_workspace(op.workspace_bytes({.context = &context}));
    const auto enqueue = [&](void* stream) { op.run({&context, stream, device.workspace()}); };
    const auto run_and_fetch = [&] {
      const DeviceArrays::Arrays outputs = {&plain.result, &plain.dweight, &plain.dbias, &work.sum,
                                            &work.indices};
      device.upload(outputs);
      enqueue(nullptr);
      rowjit::check();
      device.download(outputs);
    };
    result.error = std::max(result.error, work.error_of(run_and_fetch));
    return timer.time(enqueue);
  };
  const double classes = time_op(timer.classes());
  const double copy = timer.time([&](void* stream) { device.copy(plain.result, plain.x, stream); });
  if (!timer.simulated()) result.times = {time_op(timer.exact()), classes, copy};
  result.right = result.error <= work.tolerance();
  return result;
}

}  // namespace bench
