// Runs a scalar stage on a slice of the rows, and keeps the totals of its reductions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ir/interpret/binding.hpp"
#include "jit/cpu/plan.hpp"
#include "jit/plan.hpp"
#include "runtime/cpu/executable.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime {

/// A range of positions.
struct Range {
  std::int64_t first, count;
};

struct Slice {
  Range rows, groups;   ///< Along ir::kPerRow and ir::kPerGroup. Several rows have all the groups.
  std::int64_t origin;  ///< The position along ir::kPerRow that has an intermediate's first place.
};

/// `memory` is for one call of a function. `totals` are those of the stage's reductions: for a
/// slice if the stage keeps ir::kPerRow, and otherwise for all the positions that it keeps.
struct ScalarLaunch {
  const detail::Dispatcher& dispatcher;
  const Executable& executable;
  const jit::ScalarStage& stage;
  const jit::cpu::StageCode& code;

  [[nodiscard]] std::int64_t memory_bytes() const;
  [[nodiscard]] std::int64_t totals_bytes(std::int64_t positions) const;

  /// Adds the slice to the totals, or with `starts` replaces those that it reaches.
  void reduce(const ir::Binding& binding, const Slice& slice, std::byte* memory, std::byte* totals,
              bool starts) const;
  /// Adds the totals of later rows.
  void merge(const ir::Binding& binding, std::byte* totals, std::byte* later) const;
  /// Does the stores.
  std::optional<ir::DataFault> finish(const ir::Binding& binding, const Slice& slice,
                                      std::byte* memory, std::byte* totals) const;
};

}  // namespace rowjit::runtime
