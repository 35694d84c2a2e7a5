#pragma once

#include <optional>
#include <string>
#include <vector>

#include "workload/family_workload.hpp"

namespace bench {

struct FamilyCase {
  std::string section;
  workload::FamilyCase problem;
  std::optional<double> target = {};  ///< The most that our time over the other's should be.
  /// The other. Without it, that is oneDNN where it has the op, and otherwise our plain op.
  std::optional<workload::FamilyCase> baseline = {};

  [[nodiscard]] bool beside_onednn() const { return problem.is_group_norm(); }
};

/// `quick` has fewer rows.
std::vector<FamilyCase> family_cases(bool quick);

}  // namespace bench
