// The loop along contiguous rows. It runs one or more sweeps at once, in the fixed order.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "jit/cpu/sweep/bundle.hpp"

namespace rowjit::jit::cpu {

/// One sweep of one row.
struct Job {
  struct Prefetch {
    Address pointer;  ///< Runs along with the row.
    std::int64_t element_bytes;
    int ahead;
  };

  const Sweep* sweep;
  RowValues row;
  Pointers pointers = {};
  std::vector<Prefetch> prefetches = {};
  /// If it has a lead: it takes no part in the groups from this column on.
  std::optional<Int> columns = {};
  /// The result: for each of the sweep's reductions, a vector that is still to be reduced across.
  std::vector<Reg> totals = {};
};

/// The columns to visit.
struct Extent {
  Int begin, end;
  Int groups_end;  ///< Whole groups lie before this.
  /// If it is known, how many vectors follow the whole groups. The last has the lanes of `tail`.
  std::optional<int> rest;
  Lanes tail;
  bool blocked;
  bool unrolled = false;  ///< For a whole row of a known length: its groups need no loop.
  Int stream = 0;
  int prefetch_stores = 0;  ///< These two go to the bundles of whole groups.
  /// If set, the results of each block go to their place after this address, and none are totalled.
  std::optional<Int> block_results = {};
};

/// All columns of `sweep`. This may emit code, so take it outside the loop over rows.
Extent whole_extent(Lowering& lowering, const Sweep& sweep);
/// From the start of a block to the end of one, or of the row.
Extent partial_extent(Lowering& lowering, Int begin, Int end);

/// Jobs of the same sweep must follow each other, and have at most kMaxBundle vectors between them
/// in a group.
void sweep_columns(Lowering& lowering, std::span<Job> jobs, const Extent& extent);

/// Points `job` at the operands of a row. Its kept values are left to the caller.
void aim_at_row(Lowering& lowering, Job& job, Int row);

/// Reduces `totals` across their lanes, and makes them row values.
void set_reductions(Lowering& lowering, const Sweep& sweep, std::span<const Reg> totals,
                    RowValues& values);

/// Runs the sweep with this number on one row, if it is a head sweep. Gives the next that is not.
int run_head(Lowering& lowering, int sweep, Int row, RowValues& values);

}  // namespace rowjit::jit::cpu
