// How the rows of a call with scalar stages are cut into slices, and who runs those.
#pragma once

#include <cstdint>

#include "jit/cpu/plan.hpp"
#include "runtime/call/geometry.hpp"
#include "runtime/call/intermediates.hpp"

namespace rowjit::runtime {

/// Slices and shares of the rows are multiples of this where they can be, which fills tiles.
inline constexpr std::int64_t kTileRows = 32;

/// A row's scalar stages cost about as much as this many more columns.
inline constexpr std::int64_t kScalarColumns = 8;

/// Sizes count positions along ir::kPerRow, which for a group norm are samples.
struct Slices {
  Slices() = default;
  /// `in_order` says whether a sweep stage can run on a slice.
  Slices(const jit::cpu::Plan& plan, const Geometry& geometry,
         const IntermediateMemory& intermediates, bool in_order, int workers);

  /// What a worker takes at a time: a slice, or all the slices of a part.
  [[nodiscard]] std::int64_t unit() const { return size > part ? size : part; }
  [[nodiscard]] std::int64_t units() const {
    return jit::divide_up(all, unit()) * jit::divide_up(groups, groups_each);
  }

  std::int64_t all = 1, rows_each = 1;
  /// Of a slice: a multiple of `part`, or less than one. It is at most `most` for each worker.
  std::int64_t size = 1, most = 1;
  /// If a slice has only some of the groups, its size is 1.
  std::int64_t groups = 1, groups_each = 1;
  /// A reduction across the rows has totals for each part, and merges them in order. Only the shape
  /// decides the size of a part, so that the bits depend on nothing else.
  std::int64_t part = 1, most_parts = 1;
  bool together = false;     ///< If not, each stage is a phase.
  bool by_workers = false;   ///< If not, the caller takes the slices, and shares out each sweep.
  bool reuses_room = false;  ///< Intermediates have room for just one slice of each worker.
};

}  // namespace rowjit::runtime
