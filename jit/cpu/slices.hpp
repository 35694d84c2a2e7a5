// Which stages of a Plan can run together on one slice of the rows after another. A later stage
// then finds the rows in the cache of the same core.
#pragma once

#include <cstdint>
#include <vector>

#include "jit/plan.hpp"

namespace rowjit::jit::cpu {

/// When a stage runs within its phase, if slices are ranges of ir::kPerRow.
enum class Turn : std::uint8_t {
  kBefore,
  kEachSlice,
  kAcross,  ///< It reduces each slice, and does its stores after the last.
  kAfter,
};

struct Slicing {
  std::vector<Turn> turns;  ///< One for each stage, or none if no stage is scalar.
  /// A phase is a run of stages that ends before one of these, which must wait for all the rows.
  std::vector<int> phase_ends;
  bool cuts_groups = true;  ///< A slice may also be a range of ir::kPerGroup.
};

Slicing find_slicing(const jit::Plan& plan);

}  // namespace rowjit::jit::cpu
