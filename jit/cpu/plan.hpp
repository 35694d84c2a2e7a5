// A Plan for a CPU: position-independent code for its stages, and what it takes to call that.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "jit/cpu/scalar.hpp"
#include "jit/cpu/size_class.hpp"
#include "jit/cpu/slices.hpp"
#include "jit/plan.hpp"

namespace rowjit::jit::cpu {

/// A stage adds this many rows into one set of partial sums, in order.
inline constexpr std::int64_t kRowsPerPartial = 64;

/// Whether outputs are stored past the cache, which the caller then fences. That takes whole lines:
/// one that is left unfinished for a few instructions makes a kernel up to eight times slower.
enum Stream : std::int64_t {
  kStreamNothing,
  /// All outputs have their lines at the same elements. If strided, so have all their columns.
  kStreamInnerLines,
  kStreamWholeRows,  ///< Their rows also start and end with a line.
};

/// See StageCode::takes_runs.
inline constexpr std::int64_t kLeastRunColumns = 64;

/// What the functions of a SweepStage read, at offsets built into its code.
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
  Stream stream;
  LaneUniforms uniforms;
  std::array<Operand, kMaxStageOperands> operands;
};

using EntryPoint = void (*)(const void* arguments, void* scratch);

struct ScratchSize {
  std::int64_t fixed = 0;
  std::int64_t per_block = 0;  ///< For each block of a row, whole or not.
};

/// Offsets into Plan::code. The constants lie between `start` and `entry`.
struct FunctionCode {
  std::size_t start, entry, end;
  std::size_t frame_bytes = 0;  ///< Of stack, for the values that its registers cannot hold.
};

/// What the CPU runs for one stage.
struct StageCode {
  ScalarCode scalar;  ///< For a ScalarStage.
  ScratchSize scratch;
  int block_columns = 0;
  /// A SweepStage's function takes any run of at least kLeastRunColumns of the columns.
  bool takes_runs = false;
  /// A SweepStage has one, but for the split layout: there the even ones run once for a row, and
  /// each odd one runs on all its parts. All share the row's scratch. See group.hpp, segment.hpp
  /// and rank.hpp for the other kinds.
  std::vector<FunctionCode> functions;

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

struct Plan : jit::Plan {
  Variant variant;
  std::vector<StageCode> stage_code;  ///< One for each of `stages`.
  std::vector<std::uint8_t> code;     ///< To be placed on a cache line.
  Slicing slicing = {};
};

}  // namespace rowjit::jit::cpu
