// One sweep of the strided layout, down the columns of a tile of rows or of a band of such tiles.
//
// To get the bits that a contiguous row would, sums visit the columns in that order: what would be
// one lane of a vector there is a whole tile of partial sums in scratch here.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "jit/cpu/sweep/bundle.hpp"
#include "jit/cpu/sweep/lowering.hpp"
#include "jit/cpu/sweep/reduction.hpp"
#include "jit/cpu/sweep/row_values.hpp"

namespace rowjit::jit::cpu {

/// Of each column of a tile. More would not leave a tile of 100 columns in L1.
inline constexpr std::int64_t kColumnBytes = 2 * kLineBytes;

/// A tile with more pushes its own lines out of L1.
inline constexpr std::int64_t kTileColumnsInCache = 128;
/// So many columns are more streams than a processor can follow.
inline constexpr std::int64_t kManyColumns = 33;

/// Rows that go through a sweep together, each in a lane.
struct Tiles {
  Int first_row;
  int vectors;  ///< Of one tile.
  Lanes lanes;
  /// The values of the tile that starts so many rows after the first, one for each vector.
  std::function<std::vector<RowValues>(Int)> values;
  Int stream;    ///< Not 0 if a tile's stores are whole lines, which go past the cache.
  int most = 1;  ///< If more, they are a band: a few columns are visited in one tile after another.
  Int rows = 1;  ///< Of a band.
};

class TileSweep {
 public:
  /// `sums` is the first of three regions, each with a lane's partial sums for each lane of the
  /// order, row and reduction.
  TileSweep(Lowering& lowering, const Sweep& sweep, const Tiles& tiles,
            std::span<const Region> kept, const Region& sums);

  void emit();
  /// After that: the reductions of a tile's first vector of rows, then those of the next.
  std::vector<Reg> results(Int tile);

 private:
  template <class Visit>
  void for_each_operand(Visit visit) const;
  template <class Visit>
  void for_each_tile(Visit visit);
  template <class Visit>
  void for_each_sum(Visit visit);

  /// The bytes of a tile's partial sums for one lane of the order, and those of all tiles.
  [[nodiscard]] std::int64_t tile_bytes() const { return std::ssize(chains_) * b_.vector_bytes(); }
  [[nodiscard]] std::int64_t lane_bytes() const { return tile_bytes() * tiles_.most; }
  /// Level 0 has the sums of this block, 1 those of the blocks before, and 2 what those lost.
  [[nodiscard]] Address at_level(Address place, int level) const {
    return place + level * sums_.size.fixed;
  }
  Address sums_at(Int lane_offset, Int tile);
  Reduction::Total load_total(const Reduction& reduction, Address place);
  void close_block(const Reduction& reduction, Address place);
  /// Combines the lanes of the order from `lane` on, over so many levels. `of_lane` gives each.
  std::vector<Vector> across_lanes(int levels, int lane,
                                   const std::function<std::vector<Vector>(int)>& of_lane);
  void block(Int begin, Int end);
  /// Reduces every `step`-th column of a tile into the chains.
  void chain(Int tile, Int begin, Int end, int step);
  /// Chooses when the lines of the outputs are fetched, if they are not stored past the cache.
  void plan_fetches();
  void fetch(const Pointers& pointers, int step);

  Lowering& lowering_;
  Builder& b_;
  const Sweep& sweep_;
  const Tiles& tiles_;
  const Region& sums_;
  Int end_;
  std::vector<RowValues> rows_;                           // Of the tile in hand.
  std::array<Int, kMaxStageOperands> origins_, strides_;  // Of the operands in use, at column 0.
  std::array<Int, kMaxKept> kept_;
  std::vector<Reduction> reductions_;
  std::vector<Reg> chains_;
  std::vector<ir::NodeId> fetched_;  // Stores of the next sweep.
  Int store_distance_;  // How far ahead of this sweep's stores their lines are fetched.
  int order_lanes_;     // Those of the order that have a column.
  bool blocked_;
  bool one_group_;           // Each partial sum is a single chain.
  bool in_scratch_ = false;  // The results are there, and not in the chains.
};

}  // namespace rowjit::jit::cpu
