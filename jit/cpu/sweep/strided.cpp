// Rows whose elements are far apart, while the rows themselves are neighbours. Each lane takes a
// row, and a tile of a few vectors walks down the columns.
//
// One tile is not overlapped with the next. On Zen 3 that would gain 8% on a softmax of
// 16 x 100 x 100, and lose 40% on one of 4 x 19 x 65536.
//
// A stage with only one whole sweep gains nothing from a tile that stays in cache. It takes a band
// of tiles at a time, so that it reads long runs of memory. Its row values then wait in scratch.

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "jit/cpu/sweep/strategies.hpp"
#include "jit/cpu/sweep/tile_sweep.hpp"

namespace rowjit::jit::cpu {
namespace {

constexpr int kBandTiles = 16;
// So many rows repay the narrow tiles at both ends, if those let the others start on a line.
// Beside a band, they lose its long runs of memory too.
constexpr std::int64_t kLeastRowsToAlign = 256, kLeastRowsToAlignBands = 512;

class Strided {
 public:
  explicit Strided(StageContext& stage)
      : lowering_(stage), b_(lowering_.b), sweeps_(stage.schedule.sweeps) {
    std::int64_t reductions = 0;
    for (const Sweep& sweep : sweeps_)
      reductions = std::max(reductions, std::ssize(sweep.reductions));
    const std::int64_t tile_sums = reductions * stage.variant.order.lanes * kColumnBytes;
    sums_ = stage.reserve({tile_sums}, 3);
    has_bands_ = stage.variant.cols.min >= kManyColumns &&
                 std::ranges::count(sweeps_, false, &Sweep::head) == 1;
    if (has_bands_) {
      band_sums_ = stage.reserve({tile_sums * kBandTiles}, stage.variant.order.blocked ? 3 : 1);
      carried_ = stage.reserve({std::ssize(stage.schedule.carried) * kBandTiles * kColumnBytes});
    }
    for (std::size_t k = 0; k < stage.schedule.kept.size(); ++k)
      kept_.push_back(stage.reserve(stage.per_column(kColumnBytes)));
  }

  Function lower() {
    const int width = b_.width();
    const Int row = b_.variable(0);
    // `body` gives how many rows it took.
    const auto while_below = [&](Int end, int turns, auto body) {
      const Test more = {row, Condition::kLess, end};
      b_.when(more, [&] { b_.loop([&] { return b_.advance(row, body()), more; }, turns); });
    };

    const auto up_to_end = [&] {
      while_below(b_.sub(end_, tile_rows() - 1), has_bands_ ? 2 : 8, [&] {
        if (has_bands_) return band(row);
        tile(row, tile_rows() / width, b_.all_lanes());
        return Int(tile_rows());
      });
      while_below(end_, 2, [&] {
        const Int count = b_.min(b_.sub(end_, row), width);
        tile(row, 1, b_.first_lanes(count));
        return count;
      });
      b_.set(end_, lowering_.rows());
      return Test{row, Condition::kLess, end_};
    };
    find_first_line();
    b_.loop(up_to_end, 1);
    return b_.release();
  }

 private:
  [[nodiscard]] int tile_rows() const { return static_cast<int>(kColumnBytes) / b_.lane_bytes(); }

  /// The rows before the first line of the output, or else of the input, go first and alone.
  void find_first_line() {
    end_ = b_.variable(0);
    stream_ = b_.variable(lowering_.streaming());
    int main = -1;
    for (int operand = 0; operand < std::ssize(lowering_.program.operands); ++operand) {
      const bool is_better = main < 0 || lowering_.program.operands[operand].output;
      if (lowering_.is_per_element(operand) && is_better) main = operand;
    }
    if (main < 0) return;
    const std::int64_t least = has_bands_ ? kLeastRowsToAlignBands : kLeastRowsToAlign;
    const Int before = lowering_.elements_to_line(main, lowering_.data(main));
    b_.when({before, Condition::kNotEqual, 0}, [&] {
      b_.either(
          {lowering_.rows(), Condition::kLess, least}, [&] { b_.set(stream_, 0); },
          [&] { b_.set(end_, before); });
    });
  }

  /// For a tile of one vector, which is a line only if the vector is full and that wide.
  Int stream_of(const Lanes& lanes) {
    if (lanes.all()) return stream_;
    const bool fills_lines = std::ranges::all_of(sweeps_.back().stores, [&](ir::NodeId id) {
      return b_.width() * size_of(lowering_.dtype(lowering_.program[id].index)) == kLineBytes;
    });
    return fills_lines ? b_.mul(stream_, b_.divide(lanes.count, b_.width())) : 0;
  }

  void tile(Int first, int vectors, const Lanes& lanes) {
    std::vector<RowValues> rows;
    rows.reserve(vectors);
    for (int v = 0; v < vectors; ++v)
      rows.emplace_back(lowering_, first, v * b_.width(), lanes).finish_step(kPrologue);
    for (int number = 0; number < std::ssize(sweeps_); ++number) {
      const Sweep& sweep = sweeps_[number];
      settle(lowering_, number, rows,
             [&] { set_reductions(sweep, measure(sweep, first, rows, lanes), rows); });
    }
  }

  std::vector<Reg> measure(const Sweep& sweep, Int first, const std::vector<RowValues>& rows,
                           const Lanes& lanes) {
    const Tiles one = {first, static_cast<int>(rows.size()), lanes, [&](Int) { return rows; },
                       stream_of(lanes)};
    std::vector<Reg> results;
    b_.hoisting_constants([&] {
      TileSweep tile(lowering_, sweep, one, kept_, sums_);
      tile.emit();
      results = tile.results(0);
    });
    return results;
  }

  static void set_reductions(const Sweep& sweep, std::span<const Reg> results,
                             std::span<RowValues> rows) {
    auto result = results.begin();
    for (RowValues& row : rows) {
      for (const ir::NodeId id : sweep.reductions) row.set(id, *result++);
    }
  }

  Int band(Int first) {
    const Int left = b_.bit_and(b_.sub(end_, first), -tile_rows());
    int number = kPrologue;
    const int vectors = tile_rows() / b_.width();
    const auto values = [&](Int tile) {
      const RowMemory memory = {lowering_.at(carried_, tile, b_.lane_bytes()),
                                kBandTiles * kColumnBytes, number, true};
      const Int row = b_.add(first, tile);
      std::vector<RowValues> rows;
      rows.reserve(vectors);
      for (int v = 0; v < vectors; ++v)
        rows.emplace_back(lowering_, row, v * b_.width(), b_.all_lanes(), memory);
      return rows;
    };
    const Tiles tiles = {first,
                         vectors,
                         b_.all_lanes(),
                         values,
                         stream_,
                         kBandTiles,
                         b_.min(left, std::int64_t{kBandTiles} * tile_rows())};

    b_.count(
        0, tiles.rows, tile_rows(),
        [&](Int tile) {
          for (RowValues& row : values(tile)) row.finish_step(kPrologue);
        },
        2);
    for (number = 0; number < std::ssize(sweeps_); ++number) {
      TileSweep sweep(lowering_, sweeps_[number], tiles, {}, band_sums_);
      b_.hoisting_constants([&] { sweep.emit(); });
      if (sweeps_[number].reductions.empty()) continue;
      b_.count(
          0, tiles.rows, tile_rows(),
          [&](Int tile) { step(number, b_.add(first, tile), sweep.results(tile), values(tile)); },
          2);
    }
    return tiles.rows;
  }

  /// After a band's sweep, for one tile. If that must be redone, the tile goes alone.
  void step(int number, Int first, std::vector<Reg> results, std::vector<RowValues> rows) {
    const Sweep& sweep = sweeps_[number];
    const bool may_redo = !sweep.after.revisions.empty();
    const Int redo = may_redo ? b_.variable(0) : 0;
    for (Reg& result : results) result = may_redo ? b_.variable_vector(result) : result;
    settle(lowering_, number, rows, [&] {
      const auto again = [&] {
        const std::vector<Reg> revised = measure(sweep, first, rows, b_.all_lanes());
        for (std::size_t i = 0; i < results.size(); ++i) b_.assign(results[i], revised[i]);
      };
      b_.when({redo, Condition::kNotEqual, 0}, again, Op::kIfRarely);
      if (may_redo) b_.set(redo, 1);
      set_reductions(sweep, results, rows);
    });
  }

  Lowering lowering_;
  Builder& b_;
  const std::vector<Sweep>& sweeps_;
  bool has_bands_;
  Int end_;  // Of the rows in hand.
  Int stream_;
  Region sums_, band_sums_, carried_;
  std::vector<Region> kept_;
};

}  // namespace

Function lower_strided(StageContext& stage) { return Strided(stage).lower(); }

}  // namespace rowjit::jit::cpu
