// The values that are fixed along a row, and the steps that compute them.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "jit/cpu/sweep/lowering.hpp"

namespace rowjit::jit::cpu {

/// Where carried row values wait between sweeps, if not in registers.
struct RowMemory {
  Address first;       ///< Of Schedule::carried[0], for the first row in question.
  int pitch;           ///< Bytes from there to the next carried value.
  int sweep;           ///< What was made before this sweep is there.
  bool guesses_stand;  ///< No guess is revised, so one that is a constant needs no place.
};

/// The row values of one row, the same in every lane, or of several rows, one to a lane. Each is
/// computed when first asked for. So work on a copy inside a branch, or later code would use
/// registers that the branch did not set.
class RowValues {
 public:
  /// Row `row + offset`, or with `lanes`, that many rows from there on.
  RowValues(Lowering& lowering, Int row, int offset = 0, std::optional<Lanes> lanes = {},
            std::optional<RowMemory> memory = {});

  Reg get(ir::NodeId root);
  void set(ir::NodeId id, Reg value) { values_[id] = value; }
  /// The load of a position, as an integer. Not for several rows.
  Int position(ir::NodeId id);
  /// How far that lies beyond `column`, as floats: exact where it is near.
  Reg distance(ir::NodeId id, Int column);

  /// Does the stores of the step after `sweep`, and computes and saves what it carries on.
  void finish_step(int sweep);

 private:
  /// kNoReg unless an earlier step left it in memory.
  Reg load_carried(ir::NodeId id);
  /// Its arguments must have their values.
  Reg compute(ir::NodeId id);
  Address operand_address(const ir::Node& access);
  /// The place of a carried value, if it has one.
  [[nodiscard]] std::optional<Address> place(const Lifetime& carried) const;

  Lowering* lowering_;
  Int row_;
  int offset_;
  std::optional<Lanes> lanes_;
  std::optional<RowMemory> memory_;
  std::vector<Reg> values_;
};

/// The mask of the rows that would revise a guess of `sweep`, which must have some.
Reg wants_revision(Lowering& lowering, const Sweep& sweep, RowValues& row);

/// Calls `measure`, which runs a sweep and sets its reductions in `rows`, again and again until the
/// sweep's guesses stand. Then finishes the step after it.
void settle(Lowering& lowering, int sweep, std::span<RowValues> rows,
            const std::function<void()>& measure);

}  // namespace rowjit::jit::cpu
