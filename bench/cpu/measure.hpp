// Each function answers one kind of request.
#pragma once

#include <optional>
#include <rowjit/context.hpp>
#include <stdexcept>
#include <string>

#include "bench/contender.hpp"

namespace bench {

struct Effort {
  Schedule schedule;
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

inline void require_right(cases::Workload& work, const Work& call, Held held) {
  const cases::Verdict verdict = work.verdict_of(call);
  if (judged(verdict, work.problem(), held).at("right") == true) return;
  throw std::runtime_error((held == Held::near ? "a peer is wrong: " : "rowjit is wrong: ") +
                           verdict.difference);
}

/// Times the "case" on so many "threads", with and without exact kernels, beside a copy. It may
/// also ask for "peers", a "baseline", and an "exact" kernel from the first call.
Json measure_contest(const Json& request, const Effort& effort);

/// The time to compile a kernel, over the "cases".
Json measure_compiles(const Json& request, const Effort& effort);
/// The time of calls of a "case" that has next to no work to do.
Json measure_calls(const Json& request, const Effort& effort);

/// A stream of softmax calls whose "shapes" keep changing, from an empty cache.
Json measure_stream(const Json& request, const Effort& effort);
/// A scan of 10,000 lengths through a cache of 64, between calls of hot ones.
Json measure_scan(const Json& request, const Effort& effort);
/// Small cached calls from two threads at once.
Json measure_shared_cache(const Json& request, const Effort& effort);

}  // namespace bench
