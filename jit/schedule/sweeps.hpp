// Cuts a stage at its reductions: into sweeps along the row, with a step on row values after each.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "ir/program.hpp"

namespace rowjit::jit {

inline bool contains(const std::vector<ir::NodeId>& ids, ir::NodeId id) {
  return std::ranges::find(ids, id) != ids.end();
}

/// Work on row values: those that are fixed along a row. They are computed when asked for.
struct Step {
  std::vector<ir::NodeId> revisions;  ///< Of the guesses that the sweep before was run with.
  std::vector<ir::NodeId> stores;
};

struct Sweep {
  bool head = false;  ///< It covers only the first Order::head columns.
  bool deep = false;  ///< It has chains so long that several vectors must be interleaved.
  int cost = 0;       ///< Roughly, instructions for each vector.
  /// In order: the values that vary along the row, the reductions and the accumulations.
  std::vector<ir::NodeId> nodes;
  std::vector<ir::NodeId> row_inputs;
  std::vector<ir::NodeId> reductions;
  std::vector<ir::NodeId> stores;   ///< Only the last sweep has any, so that calls work in place.
  std::vector<ir::NodeId> recalls;  ///< Those of `nodes` that are read back from scratch.
  std::vector<ir::NodeId> keeps;    ///< Those that are written to it.
  /// Those that vary along the row only through comparisons of the column with a position.
  std::vector<ir::NodeId> steady;
  Step after;
};

/// A value that is made in sweep `from`, or the step after it, and last used in sweep `to` or the
/// step after that.
struct Lifetime {
  ir::NodeId id;
  int from;
  int to;
};

/// As a sweep's number: the step before the first sweep.
inline constexpr int kPrologue = -1;

inline constexpr std::size_t kMaxKept = 8;

/// A rescale and two moves of the pivot are the most that any row is known to need.
inline constexpr int kMaxRevisions = 5;

struct Schedule {
  Step prologue;
  std::vector<Sweep> sweeps;
  std::vector<Lifetime> kept;     ///< Whole rows of values, dearer to recompute than to store.
  std::vector<Lifetime> carried;  ///< Row values, but for those that can simply be loaded again.
  /// The load of the limit, if there is one. All that is reduced or stored is selected by it.
  ir::NodeId limit = ir::kNoNode;

  [[nodiscard]] const Step& step(int sweep) const {
    return sweep == kPrologue ? prologue : sweeps[sweep].after;
  }
};

/// What decides whether a value is kept between sweeps.
struct Keeping {
  bool allowed = true;
  bool loads_are_dear = false;
  bool widening_is_dear = false;  ///< Loads of 16-bit elements are.
};

/// Whether it is an input with 16 bits for each element.
inline bool is_half(const ir::Operand& operand) {
  return operand.axes == ir::kPerElement && !operand.output && size_of(operand.dtype) == 2;
}

/// `program` is a SweepStage's.
Schedule cut_into_sweeps(const ir::Program& program, Keeping keeping);

std::string print(const Schedule& schedule, const ir::Program& program);

}  // namespace rowjit::jit
