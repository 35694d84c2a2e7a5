// A scalar stage as ordinary sweep stages in f64, each of which runs on a small block of values.
//
// The stage has a loop for its reductions, which adds to their totals in place, and then one for
// its stores. What is the same everywhere is left to the host.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/program.hpp"
#include "jit/plan.hpp"

namespace rowjit::jit::cpu {

/// The most values in a block. It fixes the order of a sum.
inline constexpr std::int64_t kScalarBlock = 1024;

/// An operand of a loop's functions.
struct Feed {
  enum class Kind : std::uint8_t {
    /// A number for each node of the stage: its value, if that is the same everywhere, or for an
    /// `expect` whether it failed. As many follow, with what those totals lost to rounding. A load
    /// or a store of this feed has its place in Node::number.
    kNumbers,
    kOperand,   ///< `index` is one of the stage's.
    kIndex,     ///< The position along `axes`.
    kTotal,     ///< Of the reduction with the number `index`, for each position that is kept.
    kLost,      ///< What that lost to rounding.
    kValue,     ///< The node `index`, from an earlier task.
    kPosition,  ///< The same, for a pick.
  };
  Kind kind;
  int index;
  ir::AxisSet axes;
  DType dtype = DType::f64;  ///< As the code has it.
  bool output = false;
};

/// What is done with each block.
struct Task {
  enum class Kind : std::uint8_t {
    kElements,  ///< Calls `function`.
    kRows,      ///< The same, with the block's rows as the columns of one row.
    kPick,      ///< Fills the feed `result` from an operand, at the columns in the feed `position`.
  };
  Kind kind;
  int operand = 0, position = 0, result = 0;
  int function = 0;
  /// So many follow it that do the same for rows of one vector, of two and so on, many at a time.
  int short_functions = 0;
};

struct ScalarLoop {
  ir::AxisSet axes;
  ir::AxisSet inner;  ///< The last of them, which are a block's columns. A feed has all or none.
  bool reduces;
  std::vector<Feed> feeds = {};
  std::vector<Task> tasks = {};
};

struct ScalarCode {
  std::vector<ir::NodeId> reductions;
  std::vector<ScalarLoop> loops;
};

/// The program of a SweepStage.
struct ScalarFunction {
  ir::Program program;
  int vectors;  ///< In each of its rows, or 0 for any number.
};

/// Adds to `functions` those that the tasks call. Totals are compensated if the Plan's `precision`
/// is f64. Rows of up to `short_vectors` get functions of their own.
ScalarCode lower_scalar(const ScalarStage& stage, DType precision, int short_vectors,
                        std::vector<ScalarFunction>& functions);

}  // namespace rowjit::jit::cpu
