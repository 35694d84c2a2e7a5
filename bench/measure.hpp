#pragma once

#include <rowjit/context.hpp>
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
inline rowjit::Context make_context(int threads,
                                    std::optional<rowjit::Specialize> specialize = {}) {
  static const rowjit::Config kEnvironment = rowjit::Config::from_environment();
  rowjit::Config config = kEnvironment;
  config.num_threads = threads;
  config.specialize = specialize.value_or(config.specialize);
  return rowjit::Context(config);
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

/// 5,000 softmax calls of random shapes, from an empty cache.
std::vector<CostResult> measure_stream(const Effort& effort);

}  // namespace bench
