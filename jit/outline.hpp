// What the scheduler makes of a Program for any target: its stages, and the memory between them.
// A target's Plan adds the code.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/interpret/binding.hpp"
#include "ir/selection.hpp"
#include "jit/schedule/keyed.hpp"
#include "jit/schedule/uniforms.hpp"

namespace rowjit::jit {

inline constexpr int kMaxStageOperands = ir::kMaxBoundOperands;

/// Scratch and buffers of the workspace start on a cache line, and are padded to one.
inline constexpr std::int64_t kLineBytes = 64;

constexpr std::int64_t padded(std::int64_t bytes) { return (bytes + kLineBytes - 1) & -kLineBytes; }
constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

/// The memory behind an operand of a stage.
struct Source {
  enum class Kind : std::uint8_t {
    kOperand,    ///< One of the Program's.
    kPartials,   ///< In the workspace: a row of f32 for each part of the rows, zero at first.
    kTemporary,  ///< In the workspace: one row of f32.
    kHanded,     ///< In the workspace: see Handed.
  };
  Kind kind;
  int index;
};

/// A value that one stage hands to later ones. It has a place for each row, in the order in which
/// the rows are run, or for each column, or just one if `axes` is 0. Along other row axes only
/// position 0 counts.
struct Handed {
  DType dtype;
  ir::AxisSet axes;
};

/// Work on values that are fixed along the rows, in f64. For each position along `kept` it runs its
/// reductions over `reduced`, none of which needs another, and then its stores.
struct ScalarStage {
  ir::Program program;
  ir::AxisSet kept, reduced;
};

struct StageOutline {
  std::vector<Source> sources;  ///< One for each of its operands.
  /// This stage adds up partial sums. Its rows are the Program's columns, and its layout is
  /// strided.
  bool across_rows = false;
  std::optional<ScalarStage> scalar = {};  ///< The CPU has no code for it: the interpreter runs it.
};

struct Outline {
  UniformCode uniforms;
  /// If the Program groups keys, or ranks. Each target then has stages of its own for that.
  std::optional<KeyedSchedule> keyed;
  std::optional<ir::Selection> selection;
  int partials = 0;
  int temporaries = 0;
  std::vector<Handed> handed;
};

}  // namespace rowjit::jit
