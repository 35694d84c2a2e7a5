// How the threads of a GPU share rows. prelude/thread.cuh explains the words.
//
// The layout, the size class and the inputs fix the order of a row's reductions. Which outputs a
// call has and an exact length change only what leaves that order alone.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>

#include "ir/program.hpp"
#include "jit/layout.hpp"

namespace rowjit::jit::cuda {

/// Powers of two from 8, and a last class for any length. Rows without columns are a class too.
constexpr SizeClass size_class(Layout layout, std::int64_t cols) {
  const std::int64_t last = layout == Layout::strided ? 1 << 10 : 1 << 17;
  if (cols == 0) return {0, 0};
  if (cols <= 8) return {1, 8};
  if (cols > last) return {last + 1, kAnyLength};
  const auto top = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(cols)));
  return {top / 2 + 1, top};
}

/// For the rows of keys, one kernel takes any width.
constexpr SizeClass keyed_size_class(std::int64_t cols) {
  return cols <= 1 ? SizeClass{cols, cols} : SizeClass{2, kAnyLength};
}

/// What a Plan is specialized for, beside its Program.
struct Variant {
  int arch = 90;  ///< For sm_90.
  Layout layout = Layout::contiguous;
  SizeClass cols;
  bool adds_terms = false;  ///< It also has the kernel of prelude/terms.cuh.
};

struct Tiling {
  bool strided = false;
  bool streamed = false;  ///< A row has several batches. Otherwise it stays in registers.
  SizeClass cols;
  int width = 4;  ///< Elements in a chunk.
  int slots = 1;  ///< Chunks that a thread has in a batch.
  int lanes = 1;  ///< Threads that a row has.
  int side = 1;   ///< Units whose threads are neighbours, for coalescing in the strided layout.
  int threads = 128;
  int class_threads = 128;  ///< An exact kernel leaves out the warps that would have no column.
  bool is_heavy = false;    ///< A thread of the size class holds over 64 bytes of the inputs.
  int least_batches = 2;    ///< In a piece.
  int head = 1;             ///< The most columns in a head_mean.

  [[nodiscard]] int unit_rows() const { return strided ? width : 1; }
  [[nodiscard]] int group_units() const { return threads / lanes; }
  [[nodiscard]] int chunk_columns() const { return strided ? 1 : width; }
  [[nodiscard]] int batch_columns() const { return lanes * slots * chunk_columns(); }
  [[nodiscard]] int run_columns() const {
    return (strided ? lanes : std::min(lanes, 32)) * slots * chunk_columns();
  }
  /// Whether it numbers rows in 32 bits. No GPU has the memory for 2^31 rows of that length.
  [[nodiscard]] bool has_few_rows() const { return !strided && cols.min > 512; }
  /// Reductions that cross the warps of a block together.
  [[nodiscard]] int at_once() const { return strided ? std::clamp(lanes / width, 1, 2) : 4; }

  /// The most shared memory that a streamed kernel declares for itself.
  [[nodiscard]] int static_shared_bytes() const { return strided ? 16 << 10 : 1 << 10; }

  /// A piece is long enough to repay its reductions, and the pieces are few enough to add up fast.
  [[nodiscard]] std::int64_t piece_batches(std::int64_t length) const {
    constexpr std::int64_t kLeastColumns = 1024, kMostPieces = 64;
    const std::int64_t columns = std::max(kLeastColumns, (length - 1) / kMostPieces + 1);
    return std::max<std::int64_t>(least_batches, (columns - 1) / batch_columns() + 1);
  }
};

/// For a stage along the rows. `program` is the whole of it, as the formula gave it.
Tiling tile_rows(const ir::Program& program, const Variant& variant, bool accumulates);
/// For a stage that adds up partial sums.
Tiling tile_partials();

/// Such as "32 lanes a row, in registers".
std::string describe(const Tiling& tiling);

}  // namespace rowjit::jit::cuda
