// What the loop along rows makes of a limit, and of other positions that columns are compared with.
//
// Most groups of columns lie before every limit and hold no position. In those steady groups the
// comparisons, and what follows from them and row values alone, are the same for all columns, and
// wait in registers. Groups beyond every limit are left out, but for storing the padding.
#pragma once

#include <span>
#include <vector>

#include "jit/cpu/sweep/columns.hpp"

namespace rowjit::jit::cpu {

/// The node with the limit, if rows are long enough for it to cut this sweep short.
ir::NodeId limit_of(const Lowering& lowering, const Sweep& sweep);

class Boundaries {
 public:
  /// The loop starts at column `begin`. The jobs must have their row inputs.
  Boundaries(Lowering& lowering, std::span<Job> jobs, Int begin);

  /// If not, all groups are treated alike.
  [[nodiscard]] bool has_steady_groups() const { return !rows_.empty(); }
  [[nodiscard]] bool is_limited() const { return limited_; }
  /// No group from here on has a column before a limit. Only if it is limited.
  [[nodiscard]] Int needed_end() const { return needed_end_; }
  /// The groups from the last `pass` up to here are steady.
  [[nodiscard]] Int steady_end() const { return steady_end_; }
  /// For those groups: a job's row values, the steady ones among them.
  RowValues& steady_row(std::size_t job) { return rows_[job]; }

  /// After a group that was not steady. `column` starts the next one.
  void pass(Int column);
  /// Stores the padding in the part of the extent that was left out.
  void pad(const Extent& extent);

 private:
  struct Variable {
    std::size_t job;
    ir::NodeId id;
    Reg reg;
  };

  Lowering& lowering_;
  Builder& b_;
  std::span<Job> jobs_;
  std::vector<RowValues> rows_;
  std::vector<Variable> variables_;
  bool limited_ = false;
  Int needed_end_, steady_end_;
  Int first_limit_ = kAnyLength;
};

}  // namespace rowjit::jit::cpu
