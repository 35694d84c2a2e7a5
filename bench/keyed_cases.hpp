#pragma once

#include <optional>
#include <string>
#include <vector>

#include "workload/keyed_case.hpp"

namespace bench {

/// A case is timed beside the peers, or else beside rowjit on its baseline.
struct KeyedCase {
  std::string section;
  workload::KeyedCase problem;
  /// The least that the fastest peer's time over ours should be; or the most that our time over
  /// that on the baseline should be.
  std::optional<double> target = {};
  std::optional<workload::KeyedCase> baseline = {};
  int threads = 1;  ///< The baseline always has one.
};

/// `quick` leaves out the cases of millions of keys.
std::vector<KeyedCase> keyed_cases(bool quick);

}  // namespace bench
