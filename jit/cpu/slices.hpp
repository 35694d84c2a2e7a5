// Whether a Plan can run on one slice of the rows after another. Its intermediates then need room
// for only a slice, and a later stage finds the rows in cache.
#pragma once

#include <cstdint>
#include <vector>

#include "jit/plan.hpp"

namespace rowjit::jit::cpu {

/// When a stage runs, if slices are ranges of ir::kPerRow.
enum class Turn : std::uint8_t {
  kBefore,
  kEachSlice,
  kAcross,  ///< It reduces each slice, and does its stores after the last.
  kAfter,
};

/// One for each stage, or none if some row needs a result of all the others.
std::vector<Turn> find_turns(const jit::Plan& plan);

}  // namespace rowjit::jit::cpu
