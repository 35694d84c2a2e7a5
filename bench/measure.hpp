#pragma once

#include <rowjit/context.hpp>
#include <stdexcept>
#include <vector>

#include "results.hpp"
#include "workload/timing.hpp"

namespace bench {

struct Effort {
  workload::Schedule schedule;
  double warm_up_seconds;  ///< The longest wait for an exact kernel.
  int cold_runs;           ///< Repeats of what needs an empty cache.
};

inline constexpr Effort kFullEffort = {{.seconds = 0.6, .min_rounds = 7}, 2, 5};
inline constexpr Effort kQuickEffort = {{.seconds = 0.1, .min_rounds = 3}, 0.2, 1};

/// The environment's settings, so that ROWJIT_MAX_ISA and the like apply, with these two replaced.
/// It has no store, so that a cold cache is cold.
inline rowjit::Context make_context(int threads,
                                    std::optional<rowjit::Specialize> specialize = {}) {
  static const rowjit::Config kEnvironment = rowjit::Config::from_environment();
  rowjit::Config config = kEnvironment;
  config.cache_dir.reset();
  config.num_threads = threads;
  config.specialize = specialize.value_or(config.specialize);
  return rowjit::Context(config);
}

inline void require_right(workload::Workload& work, const workload::Work& call,
                          const std::string& contender) {
  if (work.error_of(call) > work.tolerance())
    throw std::runtime_error(contender + " gave a wrong result for " + name_of(work.problem));
}

KernelResult measure_kernel(const KernelCase& source, const Effort& effort);
FamilyResult measure_family(const FamilyCase& source, const Effort& effort);
KeyedResult measure_keyed(const KeyedCase& source, const Effort& effort);

/// The time to compile a kernel, over all ops and a spread of lengths.
std::vector<CostResult> measure_compiles(const Effort& effort);

/// The time of a call that has next to no work to do.
std::vector<CostResult> measure_calls(const Effort& effort);

/// The attention softmax of a decoder, whose keys grow by one in each call, from an empty cache.
std::vector<CostResult> measure_growing_keys(const Effort& effort);

/// Streams of softmax calls whose shapes keep changing, each from an empty cache.
std::vector<CostResult> measure_streams(const Effort& effort);
/// A scan of 10,000 lengths through a cache of 64, between calls of hot ones.
std::vector<CostResult> measure_scan(const Effort& effort);
/// Small cached calls from two threads at once.
std::vector<CostResult> measure_shared_cache(const Effort& effort);

}  // namespace bench
