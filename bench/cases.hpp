#pragma once

#include <optional>
#include <string>
#include <vector>

#include "workload/case.hpp"

namespace bench {

struct KernelCase {
  std::string section;
  workload::Case problem;
  std::optional<double> target = {};  ///< The least that the peer's time over ours should be.
  int threads = 1;
};

std::vector<KernelCase> kernel_cases();

}  // namespace bench
