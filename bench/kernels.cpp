// One case, timed for every contender on the same buffers.
#include <cstdint>
#include <vector>

#include "measure.hpp"
#include "onednn.hpp"
#include "workload/workload.hpp"

namespace bench {
namespace {

using workload::Work;

// Comfortably more than the work at one length that earns it an exact kernel.
constexpr std::int64_t kWarmUpRows = 200'000;

/// Calls until the exact kernel is there, or plainly not coming. False if time ran out first.
bool warm_up(const Work& call, const rowjit::Context& context, const workload::Case& problem,
             double seconds) {
  const workload::Stopwatch watch;
  call();
  const std::uint64_t compiles = context.stats().compiles;
  for (std::int64_t rows = 0; rows < kWarmUpRows; rows += problem.rows) {
    call();
    if (context.stats().compiles != compiles) break;
    if (watch.seconds() > seconds) return false;
  }
  return true;
}

}  // namespace

KernelResult measure_kernel(const KernelCase& source, const Effort& effort) {
  const workload::Case& problem = source.problem;
  workload::Workload work(problem);
  KernelResult result = {.source = source};
  std::vector<Work> contenders;
  std::vector<Measurement*> measurements;
  const auto enter = [&](const Work& call, Measurement& measurement) {
    contenders.push_back(call);
    measurements.push_back(&measurement);
  };

  const rowjit::Context ordinary = make_context(source.threads);
  const rowjit::Context classes_only = make_context(source.threads, rowjit::Specialize::never);
  const rowjit::Context serial = make_context(1);
  enter(work.call(ordinary), result.rowjit);
  result.warmed = warm_up(contenders.back(), ordinary, problem, effort.warm_up_seconds);
  enter(work.call(classes_only), result.class_kernel);

  onednn::set_threads(source.threads);
  if (const auto primitive = onednn::make(problem, work)) {
    enter(primitive->call, result.onednn.emplace());
    result.implementation = primitive->implementation;
  }

  workload::Schedule schedule = effort.schedule;
  if (source.threads > 1) {
    enter(work.call(serial), result.one_thread.emplace());
    result.warmed &= warm_up(contenders.back(), serial, problem, effort.warm_up_seconds);
    // OpenMP's workers spin for milliseconds after a call, on the core that rowjit needs next.
    schedule.pause_seconds = 0.02;
    schedule.sample_seconds = 0.005;
  }

  contenders.push_back(work.copy());
  const std::vector<double> seconds = time_in_turns(contenders, schedule);
  const double per_element = 1e9 / static_cast<double>(problem.elements());
  result.copy_ns_per_element = seconds.back() * per_element;
  for (std::size_t i = 0; i < measurements.size(); ++i) {
    const double error = work.error_of(contenders[i]);
    *measurements[i] = {seconds[i] * per_element, error, error <= work.tolerance()};
  }
  return result;
}

}  // namespace bench
