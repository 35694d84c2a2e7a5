// One fused, masked, loss or top-k case, timed beside its peer or a simpler call.
#include <algorithm>
#include <rowjit/ops.hpp>
#include <stdexcept>

#include "measure.hpp"
#include "onednn.hpp"

namespace bench {

FamilyResult measure_family(const FamilyCase& source, const Effort& effort) {
  using workload::FamilyWorkload;
  using workload::Work;
  FamilyResult result = {.source = source};
  std::vector<Work> contenders;
  std::vector<std::pair<Measurement*, std::function<double()>>> checks;
  const auto enter = [&](auto& owner, const Work& call, Measurement& measurement) {
    contenders.push_back(call);
    checks.emplace_back(&measurement, [&owner, call] { return owner.error_of(call); });
  };

  const rowjit::Context exact = make_context(1, rowjit::Specialize::always);
  const rowjit::Context classes = make_context(1, rowjit::Specialize::never);
  FamilyWorkload work(source.problem);
  enter(work, work.call(exact), result.rowjit);
  enter(work, work.call(classes), result.class_kernel);
  std::optional<FamilyWorkload> baseline;
  if (source.baseline) {
    const bool same_data = source.baseline->data == source.problem.data;
    baseline.emplace(*source.baseline, same_data ? work.plain : nullptr);
    enter(*baseline, baseline->call(exact), result.other.emplace());
    result.other_name = name_of(*source.baseline);
  } else if (source.beside_onednn()) {
    onednn::set_threads(1);
    const auto primitive = onednn::make(work);
    if (primitive) enter(work, primitive->call, result.other.emplace());
    result.other_name = "oneDNN " + (primitive ? primitive->implementation : "has none");
  } else {
    enter(*work.plain, work.plain->call(exact), result.other.emplace());
    result.other_name = name_of(work.plain->problem.op);
  }

  contenders.push_back(work.copy());
  const std::vector<double> seconds = time_in_turns(contenders, effort.schedule);
  const double per_element = 1e9 / static_cast<double>(source.problem.elements());
  result.copy_ns_per_element = seconds.back() * per_element;
  for (std::size_t i = 0; i < checks.size(); ++i) {
    const double error = checks[i].second();
    *checks[i].first = {seconds[i] * per_element, error, error <= work.tolerance()};
  }
  return result;
}

std::vector<CostResult> measure_growing_keys(const Effort& effort) {
  constexpr std::int64_t kHeads = 32, kLongest = 4096;
  constexpr double kSizeClasses = 24;
  workload::Workload work({workload::Op::softmax, kHeads, kLongest});
  std::vector<double> cold;
  std::vector<double> again;
  std::uint64_t compiles = 0;
  for (int run = 0; run < effort.cold_runs; ++run) {
    const rowjit::Context context = make_context(1);
    const auto decode = [&](std::vector<double>& milliseconds) {
      const workload::Stopwatch watch;
      for (std::int64_t keys = 1; keys <= kLongest; ++keys) {
        const rowjit::Dims shape = {kHeads, 1, keys};
        rowjit::softmax({.x = {work.x.data(), rowjit::DType::f32, shape},
                         .y = {work.result.data(), rowjit::DType::f32, shape},
                         .causal = true},
                        {.context = &context});
      }
      milliseconds.push_back(watch.seconds() * 1e3);
    };
    if (work.error_of([&] { decode(cold); }) > work.tolerance()) {
      throw std::runtime_error("rowjit gave a wrong result for the longest keys");
    }
    compiles = context.stats().compiles;
    decode(again);
  }
  const char* const section = "family/masks/growing";
  return {{section, "causal, 32 heads, 1 to 4,096 keys, cold cache", workload::median(cold), "ms"},
          {section, "the same again", workload::median(again), "ms"},
          {section, "kernels compiled", static_cast<double>(compiles), "", kSizeClasses}};
}

}  // namespace bench
