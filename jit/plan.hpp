// A Plan is a compiled Program: stages of position-independent code, and what it takes to call
// them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/interpret/passes.hpp"
#include "jit/outline.hpp"
#include "jit/schedule/size_class.hpp"

namespace rowjit::jit {

/// A stage adds this many rows into one set of partial sums, in order.
inline constexpr std::int64_t kRowsPerPartial = 64;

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

struct ScratchSize {
  std::int64_t fixed = 0;
  std::int64_t per_block = 0;  ///< For each block of a row, whole or not.
};

struct Stage : StageOutline {
  /// Offsets into Plan::code. The constants lie between `start` and `entry`.
  struct Function {
    std::size_t start, entry, end;
    std::size_t frame_bytes = 0;  ///< Of stack, for the values that its registers cannot hold.
  };

  std::vector<ir::Pass> passes;  ///< In which the interpreter runs a scalar stage.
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

struct Plan : Outline {
  Variant variant;
  std::vector<Stage> stages;       ///< Or those of x86/keyed.hpp or x86/select.hpp.
  std::vector<std::uint8_t> code;  ///< To be placed on a cache line.
};

}  // namespace rowjit::jit
