// Lets the sweep that stores run some columns ahead of the sweeps that share its loop.
//
// It has no reduction, so it may visit its columns in any order. A lead serves two purposes. If the
// output is stored past the cache, its groups start on a line. And they lie far, within a page,
// from what the other sweeps load: a processor mistakes a load at the same place in another page
// for one of the stored data, and makes it wait.
#pragma once

#include <functional>
#include <span>

#include "jit/cpu/sweep/columns.hpp"

namespace rowjit::jit::cpu {

class Lead {
 public:
  /// Whether the last sweep of this stage can lead.
  static bool is_possible(const Lowering& lowering);

  /// `phases` are the sweeps of a turn, each a row behind the one before. The last one stores.
  Lead(Lowering& lowering, std::span<const Sweep* const> phases);

  /// Comes first in each turn.
  void place(Int row);
  /// Calls run(first, columns) for each part of the row that the shared loop leaves out, which is
  /// all of it if `alone` is 1. They must come before that loop, which overwrites the kept values.
  void for_each_other_part(Int alone, const std::function<void(Int, Int)>& run);
  /// Makes a later column the first of `job`.
  void move_on(Job& job, Int columns);
  /// Makes `job` that of the shared loop.
  void share(Job& job);

 private:
  void begin_at(Int column);

  Lowering& lowering_;
  Builder& b_;
  int output_;           // The one whose lines count.
  Int clearance_;        // The columns that take the stores away from the loads.
  Int on_line_;          // The first column that starts a line, if that matters.
  Int begin_, columns_;  // Of the shared loop: whole groups, or else the whole row.
};

}  // namespace rowjit::jit::cpu
