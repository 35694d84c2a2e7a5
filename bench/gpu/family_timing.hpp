// The time of a fused, masked, loss or top-k op on a GPU, beside that of a copy of its data.
#pragma once

#include <vector>

#include "timing.hpp"
#include "workload/family_workload.hpp"

namespace bench {

std::vector<workload::FamilyCase> timed_family_cases();

/// A simulated GPU runs only a small part of the case, and only the class kernel.
BesideCopy measure_family(const GpuTimer& timer, workload::FamilyCase problem);

}  // namespace bench
