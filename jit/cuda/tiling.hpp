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

/// Where a row waits between sweeps.
enum class Storage : std::uint8_t { kRegisters, kShared, kStreamed };

/// The chunks that a thread has in flight while it fills shared memory: whole batches.
inline constexpr int kFillSlots = 8;

struct Tiling {
  bool strided = false;
  Storage storage = Storage::kRegisters;
  SizeClass cols;
  int width = 4;   ///< Elements in a chunk.
  int slots = 1;   ///< Chunks that a thread has in a batch.
  int lanes = 1;   ///< Threads that a row has in one block.
  int side = 1;    ///< Units whose threads are neighbours, for coalescing in the strided layout.
  int blocks = 1;  ///< In a team. 0: by the length, see team_blocks.
  int threads = 128;
  int head = 1;  ///< The most columns in a head_mean.
  int shared_row_bytes = 0;

  [[nodiscard]] int unit_rows() const { return strided ? width : 1; }
  [[nodiscard]] int group_units() const { return threads / lanes; }
  [[nodiscard]] int most_blocks() const { return blocks > 0 ? blocks : strided ? 16 : 64; }
  /// Reductions that cross the warps of a block together.
  [[nodiscard]] int at_once() const { return strided ? std::clamp(lanes / width, 1, 2) : 4; }
  /// The words that a block may post in one exchange.
  [[nodiscard]] int boxes() const { return at_once() * unit_rows() * side; }

  /// A streamed row is spread wide, which also keeps the rows in flight few enough for the L2
  /// cache.
  [[nodiscard]] int team_blocks(std::int64_t length, int multiprocessors) const {
    if (blocks > 0) return blocks;
    const std::int64_t needed = (length - 1) / (strided ? 1 << 10 : 1 << 14) + 1;
    return static_cast<int>(std::min<std::int64_t>({needed, most_blocks(), multiprocessors}));
  }
};

/// For a stage along the rows. `program` is the whole of it, as the formula gave it.
Tiling tile_rows(const ir::Program& program, const Variant& variant, bool accumulates);
/// For a stage that adds up partial sums.
Tiling tile_partials();

/// Such as "32 lanes a row, in registers".
std::string describe(const Tiling& tiling);

}  // namespace rowjit::jit::cuda
