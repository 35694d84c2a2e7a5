// Rows whose elements are far apart, while the rows themselves are neighbours. Each lane takes a
// row, and a tile of a few vectors walks down the columns.
//
// To get the bits that a contiguous row would, sums visit the columns in that order: what would be
// one lane of a vector there is a whole tile of partial sums in scratch here.
//
// One tile is not overlapped with the next. On Zen 3 that would gain 8% on a softmax of
// 16 x 100 x 100, and lose 40% on one of 4 x 19 x 65536.
#include <bit>

#include "jit/cpu/sweep/bundle.hpp"
#include "jit/cpu/sweep/reduction.hpp"
#include "jit/cpu/sweep/strategies.hpp"
#include "jit/cpu/vector/math.hpp"

namespace rowjit::jit::cpu {
namespace {

// Of each column. More would not leave a tile of 100 columns in L1.
constexpr std::int64_t kColumnBytes = 2 * kLineBytes;

/// One sweep down the columns of a tile.
class TileSweep {
 public:
  TileSweep(Lowering& lowering, const Sweep& sweep, std::span<RowValues> rows, const Lanes& lanes,
            Int first_row, std::span<const Region> kept, const Region& sums)
      : lowering_(lowering),
        b_(lowering.b),
        sweep_(sweep),
        rows_(rows.begin(), rows.end()),
        lanes_(lanes),
        sums_(sums),
        end_(sweep.head ? lowering.order.head : lowering.cols()) {
    for (RowValues& row : rows_) {
      for (const ir::NodeId id : sweep.row_inputs) row.get(id);
      for (const ir::NodeId id : sweep.reductions) reductions_.emplace_back(lowering, id);
    }
    chains_.resize(reductions_.size());
    // A long tile of outputs would push itself out of the cache.
    const bool fetches = sweep.deep && lowering.fetches(sweep, true) &&
                         lowering.size_class.max <= kNarrowVectors * b_.width();
    if (fetches) fetched_ = lowering.schedule.sweeps.back().stores;
    for_each_operand([&](int operand) {
      const bool moves = lowering.is_per_element(operand);
      const Int start = b_.mul(first_row, moves ? size_of(lowering.dtype(operand)) : 0);
      origins_[operand] = b_.add(lowering.data(operand), start);
      if (moves) strides_[operand] = lowering.stride(operand);
    });
    lowering.for_each_kept(sweep, [&](int k) { kept_[k] = lowering.start(kept[k]); });
    const std::int64_t longest = sweep.head ? lowering.order.head : lowering.size_class.max;
    order_lanes_ = static_cast<int>(std::bit_ceil(
        static_cast<unsigned>(std::min<std::int64_t>(longest, lowering.order.lanes))));
    blocked_ = lowering.order.blocked && !sweep.head;
  }

  /// Gives the reductions of the first vector of rows, then those of the next.
  std::vector<Reg> emit() {
    if (std::ranges::none_of(reductions_, &Reduction::is_sum)) {
      chain(0, end_, 1);
      return chains_;
    }
    for_each_sum([&](const Reduction& reduction, Address place) {
      for (int level = 0; level < (blocked_ ? 3 : 1); ++level)
        b_.store(at_level(place, level), reduction.identity());
    });
    if (blocked_) {
      const int columns = lowering_.order.block_columns();
      b_.count(
          0, end_, columns,
          [&](Int first) {
            block(first, b_.min(b_.add(first, columns), end_));
            for_each_sum(
                [&](const Reduction& reduction, Address place) { close_block(reduction, place); });
          },
          2);
      for_each_sum([&](const Reduction& reduction, Address place) {
        b_.store(place, reduction.finish(load_total(reduction, place)));
      });
    } else {
      block(0, end_);
    }
    for (std::size_t i = 0; i < chains_.size(); ++i)
      chains_[i] = b_.in_register(across_lanes(i, kLaneLevels, 0));
    return chains_;
  }

 private:
  template <class Visit>
  void for_each_operand(Visit visit) const {
    lowering_.for_each_operand(sweep_, visit);
    for (const ir::NodeId id : fetched_) visit(lowering_.program[id].index);
  }

  /// The line in which each vector ends: the one before was the last tile's.
  void fetch_outputs(const Pointers& pointers) {
    for (const ir::NodeId id : fetched_) {
      const int operand = lowering_.program[id].index;
      const std::int64_t bytes = std::ssize(rows_) * b_.width() * size_of(lowering_.dtype(operand));
      for (std::int64_t end = bytes; end > 0; end -= kLineBytes)
        b_.prefetch(pointers.operands[operand] + (end - 1));
    }
  }

  [[nodiscard]] std::int64_t lane_bytes() const { return std::ssize(chains_) * b_.vector_bytes(); }

  /// Level 0 has the sums of this block, 1 those of the blocks before, and 2 what those lost.
  [[nodiscard]] Address at_level(Address place, int level) const {
    return place + level * sums_.size.fixed;
  }

  Address sum_at(Int lane_offset, std::size_t i) {
    return lowering_.at(sums_, lane_offset) + static_cast<std::int64_t>(i) * b_.vector_bytes();
  }

  template <class Visit>
  void for_each_sum(Visit visit) {
    b_.count(
        0, order_lanes_ * lane_bytes(), lane_bytes(),
        [&](Int offset) {
          for (std::size_t i = 0; i < reductions_.size(); ++i)
            visit(reductions_[i], sum_at(offset, i));
        },
        1);
  }

  Reduction::Total load_total(const Reduction& reduction, Address place) {
    return {b_.load(at_level(place, 1)),
            reduction.compensated() ? b_.load(at_level(place, 2)) : kNoReg};
  }

  void close_block(const Reduction& reduction, Address place) {
    const Reduction::Total total = load_total(reduction, place);
    reduction.add_block(total, b_.load(place));
    b_.store(at_level(place, 1), total.rounded);
    if (reduction.compensated()) b_.store(at_level(place, 2), total.lost);
    b_.store(place, reduction.identity());
  }

  Vector across_lanes(std::size_t i, int levels, int lane) {
    if (levels == 0) return sum_at(lane * lane_bytes(), i);
    const int distance = lane_distance(b_.target(), levels - 1);
    const Vector low = across_lanes(i, levels - 1, lane);
    if (distance >= order_lanes_) return low;
    return reductions_[i].combine(low, across_lanes(i, levels - 1, lane + distance));
  }

  void block(Int begin, Int end) {
    const Order& order = lowering_.order;
    b_.count(
        begin, end, order.group_columns(),
        [&](Int group) {
          const Int group_end = b_.min(b_.add(group, order.group_columns()), end);
          const Int offset = b_.variable(0);
          b_.count(group, b_.min(b_.add(group, order.lanes), end), 1, [&](Int first) {
            chain(first, group_end, order.lanes);
            for (std::size_t i = 0; i < chains_.size(); ++i) {
              b_.store(sum_at(offset, i), reductions_[i].combine(sum_at(offset, i), chains_[i]));
            }
            b_.advance(offset, lane_bytes());
          });
        },
        2);
  }

  /// Reduces every `step`-th column into the chains.
  void chain(Int begin, Int end, int step) {
    for (std::size_t i = 0; i < chains_.size(); ++i)
      chains_[i] = b_.variable_vector(reductions_[i].identity());
    Pointers pointers;
    std::vector<std::pair<Int, Int>> cursors;  // With what they advance by.
    const auto cursor = [&](Int origin, Int stride) {
      if (stride.is(0)) return b_.at(origin);
      const Int at =
          begin.is(0) ? b_.variable(origin) : b_.pointer(b_.at(origin, b_.mul(stride, begin)));
      cursors.emplace_back(at, b_.mul(stride, step));
      return b_.at(at);
    };
    for_each_operand([&](int operand) {
      pointers.operands[operand] = cursor(origins_[operand], strides_[operand]);
    });
    lowering_.for_each_kept(sweep_, [&](int k) {
      pointers.kept[k] = cursor(kept_[k], std::ssize(rows_) * b_.vector_bytes());
    });
    std::array<Chunk, kMaxBundle> chunks = {};
    const std::size_t count = sweep_.reductions.size();
    for (std::size_t v = 0; v < rows_.size(); ++v) {
      chunks[v] = {&rows_[v], &pointers, std::span(chains_).subspan(v * count, count),
                   static_cast<int>(v) * b_.width(), lanes_};
    }
    b_.count(
        begin, end, step,
        [&](Int column) {
          fetch_outputs(pointers);
          emit_bundle(lowering_, sweep_, std::span(chunks).first(rows_.size()),
                      {.column = column, .across_rows = true, .chains_are_variables = true});
          for (const auto& [at, stride] : cursors) b_.advance(at, stride);
        },
        4);
  }

  Lowering& lowering_;
  Builder& b_;
  const Sweep& sweep_;
  std::vector<RowValues> rows_;
  Lanes lanes_;
  const Region& sums_;
  Int end_;
  std::array<Int, kMaxStageOperands> origins_, strides_;  // Of the operands in use, at column 0.
  std::array<Int, kMaxKept> kept_;
  std::vector<Reduction> reductions_;
  std::vector<Reg> chains_;
  std::vector<ir::NodeId> fetched_;  // Stores of the next sweep.
  int order_lanes_;                  // Those of the order that have a column.
  bool blocked_;
};

class Strided {
 public:
  explicit Strided(StageContext& stage) : lowering_(stage), b_(lowering_.b) {
    std::int64_t reductions = 0;
    for (const Sweep& sweep : stage.schedule.sweeps)
      reductions = std::max(reductions, std::ssize(sweep.reductions));
    sums_ = stage.reserve({reductions * stage.variant.order.lanes * kColumnBytes}, 3);
    for (std::size_t k = 0; k < stage.schedule.kept.size(); ++k)
      kept_.push_back(stage.reserve(stage.per_column(kColumnBytes)));
  }

  Function lower() {
    const int width = b_.width();
    const Int row = b_.variable(0);
    const auto while_below = [&](Int end, int step, int turns, auto body) {
      const Test more = {row, Condition::kLess, end};
      b_.when(more, [&] {
        b_.loop(
            [&] {
              body();
              b_.advance(row, step);
              return more;
            },
            turns);
      });
    };
    const int tile_rows = static_cast<int>(kColumnBytes) / b_.lane_bytes();
    while_below(b_.sub(lowering_.rows(), tile_rows - 1), tile_rows, 8,
                [&] { tile(row, tile_rows / width, b_.all_lanes()); });
    while_below(lowering_.rows(), width, 2, [&] {
      tile(row, 1, b_.first_lanes(b_.min(b_.sub(lowering_.rows(), row), width)));
    });
    return b_.release();
  }

 private:
  void tile(Int first, int vectors, const Lanes& lanes) {
    std::vector<RowValues> rows;
    rows.reserve(vectors);
    for (int v = 0; v < vectors; ++v)
      rows.emplace_back(lowering_, first, v * b_.width(), lanes).finish_step(kPrologue);
    for (int number = 0; number < std::ssize(lowering_.schedule.sweeps); ++number) {
      settle(lowering_, number, rows,
             [&] { measure(lowering_.schedule.sweeps[number], first, rows, lanes); });
    }
  }

  void measure(const Sweep& sweep, Int first, std::span<RowValues> rows, const Lanes& lanes) {
    std::vector<Reg> results;
    b_.hoisting_constants(
        [&] { results = TileSweep(lowering_, sweep, rows, lanes, first, kept_, sums_).emit(); });
    auto result = results.begin();
    for (RowValues& row : rows) {
      for (const ir::NodeId id : sweep.reductions) row.set(id, *result++);
    }
  }

  Lowering lowering_;
  Builder& b_;
  Region sums_;
  std::vector<Region> kept_;
};

}  // namespace

Function lower_strided(StageContext& stage) { return Strided(stage).lower(); }

}  // namespace rowjit::jit::cpu
