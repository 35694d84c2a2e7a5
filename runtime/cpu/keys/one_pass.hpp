// Adds each row to its sum as the rows come, with no list of each group's members. The order of the
// additions is that of a SegmentStage, so the bits are too.
//
// A sum has a *slot*, which is a key itself or the number of its group. A byte for each slot counts
// the rows that its chain can still take.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/cpu/keys/summed_rows.hpp"
#include "runtime/cpu/threads.hpp"

namespace rowjit::runtime::keyed {

struct OnePass {
  using View = ir::KeyedBinding::View;

  /// The chains of wider rows are too long to count in a byte.
  static constexpr std::int64_t kMostColumns = 256;
  /// A *narrow* sum has its count right after it, so that a row meets one miss of the cache, not
  /// two.
  static constexpr std::int64_t kMostNarrowBytes = 32;
  static constexpr bool is_narrow(std::int64_t row_bytes) { return row_bytes <= kMostNarrowBytes; }
  /// From one sum to the next, in scratch memory.
  static constexpr std::int64_t stride_for(std::int64_t row_bytes) {
    return row_bytes + (is_narrow(row_bytes) ? 1 : 0);
  }

  const SummedRows&
      rows;  ///< Of f32 or f64, with dense columns. Only narrow ones may have factors.
  const Threads& threads;
  int workers;  ///< Each reads all the slots, and adds the rows of some. It is 1 for narrow rows.
  bool flush_subnormals;
  std::int64_t slots;
  std::int64_t least_left_out;  ///< The rows of slots from this one to -1 are left out.
  std::byte* sums;              ///< In the dtype of the rows, with any contents at first.
  std::int64_t stride;
  std::uint8_t* counts;  ///< Unless the rows are narrow.
  // These have room for each whole chain that the positions can make.
  std::byte* chain_sums;
  std::int64_t* chain_owners;  ///< A chain's slot in the high half, and its own number in the low.
  std::byte* sort_scratch;

  /// Takes the slot of each position. Returns false if one is neither there nor left out. Unless
  /// the rows are narrow, it has then written nothing, so `sums` may be an output.
  template <class Slot>
  [[nodiscard]] bool run(std::span<const Slot> of_positions) const;

  /// Makes it as if the slot had no rows.
  void forget(std::int64_t slot) const;
  /// Writes those of the slots from `first` to `end` that have rows, and returns how many they are.
  template <class Slot>
  std::int64_t list_used(std::int64_t first, std::int64_t end, Slot* to) const;
  /// Leaves those slots' sums in their rows of `to`, with 0 for a slot without rows. `sums` must be
  /// `to` itself, unless the rows are narrow.
  void store(std::int64_t first, std::int64_t end, const View& to) const;

  [[nodiscard]] std::int64_t row_bytes() const {
    return rows.binding.cols * size_of(rows.view.dtype);
  }
};

}  // namespace rowjit::runtime::keyed
