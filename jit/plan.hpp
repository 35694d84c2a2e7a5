// What the scheduler makes of a Program for any target: a list of stages, and the memory between
// them. cpu::Plan and cuda::Plan add the code.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "ir/interpret/binding.hpp"
#include "ir/ranking.hpp"
#include "jit/schedule/keyed.hpp"
#include "jit/schedule/uniforms.hpp"
#include "jit/schedule/weights.hpp"

namespace rowjit::jit {

inline constexpr int kMaxStageOperands = ir::kMaxBoundOperands;

/// Scratch and buffers of the workspace start on a cache line, and are padded to one.
inline constexpr std::int64_t kLineBytes = 64;

constexpr std::int64_t padded(std::int64_t bytes) { return (bytes + kLineBytes - 1) & -kLineBytes; }
constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

/// The memory behind an operand of a stage.
struct Source {
  enum class Kind : std::uint8_t {
    kOperand,       ///< One of the Program's.
    kPartials,      ///< In the workspace: a row for each part of the rows, zero at first.
    kTemporary,     ///< In the workspace: one row.
    kIntermediate,  ///< In the workspace: see Intermediate.
  };
  Kind kind;
  int index;
};

/// A value that one stage stores and later ones load. It has a place for each row, in the order in
/// which the rows are run, or for each column, or just one if `axes` is 0. Along other row axes
/// only position 0 counts.
struct Intermediate {
  DType dtype;
  ir::AxisSet axes;
  bool in_memory = true;  ///< If not, all that need it compute it for themselves.
};

/// Sweeps along each row, with reductions between them.
struct SweepStage {
  ir::Program
      program;  ///< It has the axes ir::kPerRow and ir::kPerColumn, and reduces along the row.
  std::vector<Source> sources;  ///< One for each operand of `program`.
  /// This stage adds up partial sums. Its rows are the call's columns, and its layout is strided.
  bool across_rows = false;
};

/// Work on values that are fixed along the rows, in f64. For each position along `kept` it runs its
/// reductions over `reduced`, none of which needs another, and then its stores. For a GPU, several
/// become one stage, whose jobs have the axes.
struct ScalarStage {
  ir::Program program;
  std::vector<Source> sources;  ///< One for each operand of `program`.
  ir::AxisSet kept, reduced;
};

/// Finds the k best elements of each row.
struct RankStage : ir::Ranking {};

/// GroupStage and SegmentStage are in schedule/keyed.hpp, and OrderStage in schedule/weights.hpp.
using Stage =
    std::variant<SweepStage, ScalarStage, GroupStage, SegmentStage, RankStage, OrderStage>;

struct Plan {
  /// What all but the scalar stages compute in, and so the dtype of partials and temporaries.
  DType precision = DType::f32;
  bool flush_subnormals = false;  ///< Never in f64.
  UniformCode uniforms;
  std::vector<Stage> stages;  ///< They run in order.
  int partials = 0;
  int temporaries = 0;
  std::vector<Intermediate> intermediates;

  /// The first stage of a kind, or null.
  template <class Kind>
  [[nodiscard]] const Kind* find() const {
    for (const Stage& stage : stages) {
      if (const Kind* const found = std::get_if<Kind>(&stage)) return found;
    }
    return nullptr;
  }

  /// Saves memory once the code is made. Running the stages does not need these.
  void drop_sweep_programs() {
    for (Stage& stage : stages) {
      if (auto* const sweeps = std::get_if<SweepStage>(&stage)) sweeps->program = ir::Program();
    }
  }
};

}  // namespace rowjit::jit
