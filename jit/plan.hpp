// A Plan is a compiled Program: stages of position-independent code, and what it takes to call
// them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "ir/binding.hpp"
#include "ir/selection.hpp"
#include "jit/schedule/keyed.hpp"
#include "jit/schedule/size_class.hpp"
#include "jit/schedule/uniforms.hpp"

namespace rowjit::jit {

inline constexpr int kMaxStageOperands = ir::kMaxBoundOperands;

/// A stage adds this many rows into one set of partial sums, in order.
inline constexpr std::int64_t kRowsPerPartial = 64;

/// Scratch and buffers of the workspace start on a cache line, and are padded to one.
inline constexpr std::int64_t kLineBytes = 64;

constexpr std::int64_t padded(std::int64_t bytes) { return (bytes + kLineBytes - 1) & -kLineBytes; }
constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

/// What a kernel reads, at offsets built into its code.
struct Arguments {
  struct Operand {
    std::byte* data;
    /// In bytes: between rows, or between columns in the strided layout. The other direction is
    /// dense, and so are operands that vary over rows alone or columns alone.
    std::int64_t stride;
  };
  std::int64_t rows;  ///< At least 1.
  std::int64_t cols;
  std::int64_t first_col, end_col;  ///< The part of the row for a sweep of the split layout.
  std::int64_t stream;  ///< Not 0: store past the cache. The rows' alignment in bytes, 16 or more.
  Uniforms uniforms;
  std::array<Operand, kMaxStageOperands> operands;
};

using Kernel = void (*)(const void* arguments, void* scratch);

/// The memory behind an operand of a stage.
struct Source {
  enum class Kind : std::uint8_t {
    kOperand,    ///< One of the Program's.
    kPartials,   ///< In the workspace: a row of f32 for every kRowsPerPartial rows, zero at first.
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

struct ScratchSize {
  std::int64_t fixed = 0;
  std::int64_t per_block = 0;  ///< For each block of a row, whole or not.
};

struct Stage {
  /// Offsets into Plan::code. The constants lie between `start` and `entry`.
  struct Function {
    std::size_t start, entry, end;
  };

  /// This stage adds up partial sums. Its rows are the Program's columns, and its layout is
  /// strided.
  bool across_rows = false;
  std::optional<ScalarStage> scalar;  ///< Then it has no code: the interpreter runs it.
  std::vector<Source> sources;
  ScratchSize scratch;
  int block_columns = 0;
  /// One, but for the split layout: there the even ones run once for a row, and each odd one runs
  /// on all its parts. All share the row's scratch.
  std::vector<Function> functions;

  [[nodiscard]] std::int64_t scratch_bytes(std::int64_t cols) const {
    if (scratch.per_block == 0) return scratch.fixed;
    return scratch.fixed + scratch.per_block * ((cols - 1) / block_columns + 1);
  }
};

/// What a Plan is specialized for, beside its Program.
struct Variant {
  Isa isa = Isa::avx2;
  Layout layout = Layout::contiguous;
  SizeClass cols;
};

struct Plan {
  Variant variant;
  UniformCode uniforms;
  /// If the Program groups keys. Its stages are then those of x86/keyed.hpp.
  std::optional<KeyedSchedule> keyed;
  std::optional<ir::Selection> selection;  ///< Likewise, for x86/select.hpp.
  std::vector<Stage> stages;
  int partials = 0;
  int temporaries = 0;
  std::vector<Handed> handed;
  std::vector<std::uint8_t> code;  ///< To be placed on a cache line.
};

}  // namespace rowjit::jit
