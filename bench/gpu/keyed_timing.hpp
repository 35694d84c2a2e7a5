// The time of an op on keys on a GPU, beside that of a copy of its rows.
#pragma once

#include <vector>

#include "timing.hpp"
#include "workload/keyed_case.hpp"

namespace bench {

std::vector<workload::KeyedCase> timed_keyed_cases();

struct TimedKeyedResult : BesideCopy {
  workload::KeyedCase problem;
};

/// A simulated GPU runs only a few keys, and only the exact kernel.
TimedKeyedResult measure_keyed(const GpuTimer& timer, workload::KeyedCase problem);

}  // namespace bench
