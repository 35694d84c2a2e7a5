#pragma once

#include <string>
#include <vector>

#include "workload/case.hpp"

namespace bench {

struct KernelCase {
  std::string section;
  workload::Case problem;
  int threads = 1;
};

std::vector<KernelCase> kernel_cases();

}  // namespace bench
