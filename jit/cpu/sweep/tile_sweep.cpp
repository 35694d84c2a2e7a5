#include "jit/cpu/sweep/tile_sweep.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "jit/cpu/vector/math.hpp"

namespace rowjit::jit::cpu {

template <class Visit>
void TileSweep::for_each_operand(Visit visit) const {
  lowering_.for_each_operand(sweep_, visit);
  for (const ir::NodeId id : fetched_) visit(lowering_.program[id].index);
}

template <class Visit>
void TileSweep::for_each_tile(Visit visit) {
  b_.count(0, tiles_.rows, std::int64_t{tiles_.vectors} * b_.width(), visit, 4);
}

template <class Visit>
void TileSweep::for_each_sum(Visit visit) {
  const auto of_lane = [&](Int offset) {
    for_each_tile([&](Int tile) {
      const Address first = sums_at(offset, tile);
      for (int i = 0; i < std::ssize(reductions_); ++i)
        visit(reductions_[i], first + std::int64_t{i} * b_.vector_bytes());
    });
  };
  b_.count(0, order_lanes_ * lane_bytes(), lane_bytes(), of_lane, 1);
}

TileSweep::TileSweep(Lowering& lowering, const Sweep& sweep, const Tiles& tiles,
                     std::span<const Region> kept, const Region& sums)
    : lowering_(lowering),
      b_(lowering.b),
      sweep_(sweep),
      tiles_(tiles),
      sums_(sums),
      end_(sweep.head ? lowering.order.head : lowering.cols()) {
  if (tiles.most == 1) rows_ = tiles.values(0);
  for (RowValues& row : rows_) {
    for (const ir::NodeId id : sweep.row_inputs) row.get(id);
  }
  for (int v = 0; v < tiles.vectors; ++v) {
    for (const ir::NodeId id : sweep.reductions) reductions_.emplace_back(lowering, id);
  }
  chains_.resize(reductions_.size());
  plan_fetches();
  for_each_operand([&](int operand) {
    const bool moves = lowering.is_per_element(operand);
    const Int start = b_.mul(tiles.first_row, moves ? size_of(lowering.dtype(operand)) : 0);
    origins_[operand] = b_.add(lowering.data(operand), start);
    if (moves) strides_[operand] = lowering.stride(operand);
  });
  lowering.for_each_kept(sweep, [&](int k) { kept_[k] = lowering.start(kept[k]); });

  const std::int64_t longest = sweep.head ? lowering.order.head : lowering.size_class.max;
  order_lanes_ = static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(longest, lowering.order.lanes))));
  blocked_ = lowering.order.blocked && !sweep.head;
  one_group_ = longest <= lowering.order.group_columns();
}

void TileSweep::emit() {
  const bool is_band = tiles_.most > 1;
  if (is_band && reductions_.empty()) {
    return b_.count(0, end_, kGroupVectors, [&](Int first) {
      const Int end = b_.min(b_.add(first, kGroupVectors), end_);
      for_each_tile([&](Int tile) { chain(tile, first, end, 1); });
    });
  }
  if (!is_band && std::ranges::none_of(reductions_, &Reduction::is_sum))
    return chain(0, 0, end_, 1);
  if (!is_band && one_group_ && lowering_.size_class.exact()) {
    // Unrolled, the partial sums need no memory.
    const std::vector<Vector> totals = across_lanes(kLaneLevels, 0, [&](int lane) {
      if (lane >= end_.value) return std::vector<Vector>();
      chain(0, lane, end_, lowering_.order.lanes);
      return std::vector<Vector>(chains_.begin(), chains_.end());
    });
    return void(std::ranges::transform(totals, chains_.begin(), &Vector::reg));
  }

  in_scratch_ = true;
  if (!one_group_ || (!sweep_.head && lowering_.size_class.min < order_lanes_)) {
    for_each_sum([&](const Reduction& reduction, Address place) {
      for (int level = 0; level < (blocked_ ? 3 : 1); ++level)
        b_.store(at_level(place, level), reduction.identity());
    });
  }
  if (!blocked_) return block(0, end_);

  const int columns = lowering_.order.block_columns();
  const auto one_block = [&](Int first) {
    block(first, b_.min(b_.add(first, columns), end_));
    for_each_sum([&](const Reduction& reduction, Address place) { close_block(reduction, place); });
  };
  b_.count(0, end_, columns, one_block, 2);
  for_each_sum([&](const Reduction& reduction, Address place) {
    b_.store(place, reduction.finish(load_total(reduction, place)));
  });
}

std::vector<Reg> TileSweep::results(Int tile) {
  if (!in_scratch_) return chains_;
  const Address first = sums_at(0, tile);
  const std::vector<Vector> totals = across_lanes(kLaneLevels, 0, [&](int lane) {
    std::vector<Vector> sums;
    for (int i = 0; lane < order_lanes_ && i < std::ssize(chains_); ++i)
      sums.emplace_back(first + (lane * lane_bytes() + std::int64_t{i} * b_.vector_bytes()));
    return sums;
  });
  std::ranges::transform(totals, chains_.begin(), [&](Vector sum) { return b_.in_register(sum); });
  return chains_;
}

Address TileSweep::sums_at(Int lane_offset, Int tile) {
  const Int offset = b_.mul(tile, std::ssize(sweep_.reductions) * b_.lane_bytes());
  return lowering_.at(sums_, b_.add(lane_offset, offset));
}

Reduction::Total TileSweep::load_total(const Reduction& reduction, Address place) {
  return {b_.load(at_level(place, 1)),
          reduction.compensated() ? b_.load(at_level(place, 2)) : kNoReg};
}

void TileSweep::close_block(const Reduction& reduction, Address place) {
  const Reduction::Total total = load_total(reduction, place);
  reduction.add_block(total, b_.load(place));
  b_.store(at_level(place, 1), total.rounded);
  if (reduction.compensated()) b_.store(at_level(place, 2), total.lost);
  b_.store(place, reduction.identity());
}

std::vector<Vector> TileSweep::across_lanes(
    int levels, int lane, const std::function<std::vector<Vector>(int)>& of_lane) {
  if (levels == 0) return of_lane(lane);
  const int distance = lane_distance(b_.target(), levels - 1);
  std::vector<Vector> low = across_lanes(levels - 1, lane, of_lane);
  if (distance >= order_lanes_) return low;
  const std::vector<Vector> high = across_lanes(levels - 1, lane + distance, of_lane);
  for (std::size_t i = 0; i < high.size(); ++i) low[i] = reductions_[i].combine(low[i], high[i]);
  return low;
}

void TileSweep::block(Int begin, Int end) {
  const Order& order = lowering_.order;
  const auto one_group = [&](Int group) {
    const Int group_end = b_.min(b_.add(group, order.group_columns()), end);
    const Int offset = b_.variable(0);
    b_.count(group, b_.min(b_.add(group, order.lanes), end), 1, [&](Int first) {
      for_each_tile([&](Int tile) {
        chain(tile, first, group_end, order.lanes);
        const Address sums = sums_at(offset, tile);
        for (int i = 0; i < std::ssize(chains_); ++i) {
          const Address sum = sums + std::int64_t{i} * b_.vector_bytes();
          b_.store(sum, one_group_ ? chains_[i] : reductions_[i].combine(sum, chains_[i]));
        }
      });
      b_.advance(offset, lane_bytes());
    });
  };
  b_.count(begin, end, order.group_columns(), one_group, 2);
}

void TileSweep::plan_fetches() {
  constexpr int kTilesAhead = 2, kColumnsAhead = 8;
  const std::vector<Sweep>& sweeps = lowering_.schedule.sweeps;
  const std::vector<ir::NodeId>& stores = sweeps.back().stores;
  if (stores.empty()) return;
  // A deep sweep leaves the memory system idle.
  if (sweeps.size() > 1 && sweeps.end()[-2].deep &&
      lowering_.size_class.max <= kTileColumnsInCache) {
    if (&sweep_ + 1 == &sweeps.back()) fetched_ = stores;
  } else if (&sweep_ == &sweeps.back()) {
    const Int stride = lowering_.stride(lowering_.program[stores.front()].index);
    const Int ahead = lowering_.size_class.min < kManyColumns
                          ? kTilesAhead * kColumnBytes
                          : b_.mul(stride, tiles_.most > 1 ? kGroupVectors : kColumnsAhead);
    store_distance_ = b_.add(ahead, kLineBytes - 1);
  }
}

void TileSweep::fetch(const Pointers& pointers, int step) {
  // The line in which each vector ends: the one before was the last tile's.
  const auto lines = [&](int operand, Address start) {
    const std::int64_t bytes = std::ssize(rows_) * b_.width() * size_of(lowering_.dtype(operand));
    for (std::int64_t end = bytes; end > 0; end -= kLineBytes) b_.prefetch(start + (end - 1));
  };
  for (const ir::NodeId id : fetched_) {
    const int operand = lowering_.program[id].index;
    b_.when({tiles_.stream, Condition::kEqual, 0},
            [&] { lines(operand, pointers.operands[operand]); });
  }
  if (tiles_.most == 1) return;
  // What the band's next chain will load.
  lowering_.for_each_operand(sweep_, [&](int operand) {
    if (lowering_.is_per_element(operand) && !lowering_.program.operands[operand].output)
      lines(operand,
            b_.at(pointers.operands[operand], strides_[operand], step == 1 ? kGroupVectors : 1));
  });
}

void TileSweep::chain(Int tile, Int begin, Int end, int step) {
  if (tiles_.most > 1) {
    rows_ = tiles_.values(tile);
    for (RowValues& row : rows_) {
      for (const ir::NodeId id : sweep_.row_inputs) row.get(id);
    }
  }
  // A loop of one turn is none, and its chains start afresh.
  const bool loops = !begin.known() || !end.known() || begin.value + step < end.value;
  for (std::size_t i = 0; i < chains_.size(); ++i)
    chains_[i] = loops ? b_.variable_vector(reductions_[i].identity()) : kNoReg;

  Pointers pointers;
  std::vector<std::pair<Int, Int>> cursors;  // With what they advance by.
  const auto cursor = [&](Int origin, Int stride) {
    if (stride.is(0)) return b_.at(origin);
    const Int at =
        begin.is(0) ? b_.variable(origin) : b_.pointer(b_.at(origin, b_.mul(stride, begin)));
    if (loops) cursors.emplace_back(at, b_.mul(stride, step));
    return b_.at(at);
  };
  for_each_operand([&](int operand) {
    const bool moves = lowering_.is_per_element(operand) && !tile.is(0);
    const Int origin =
        moves ? b_.pointer(b_.at(origins_[operand], tile, size_of(lowering_.dtype(operand))))
              : origins_[operand];
    pointers.operands[operand] = cursor(origin, strides_[operand]);
  });
  lowering_.for_each_kept(sweep_, [&](int k) {
    pointers.kept[k] = cursor(kept_[k], std::ssize(rows_) * b_.vector_bytes());
  });

  std::array<Chunk, kMaxBundle> chunks = {};
  const std::size_t count = sweep_.reductions.size();
  for (std::size_t v = 0; v < rows_.size(); ++v) {
    chunks[v] = {&rows_[v], &pointers, std::span(chains_).subspan(v * count, count),
                 static_cast<int>(v) * b_.width(), tiles_.lanes};
  }
  const auto one_column = [&](Int column) {
    fetch(pointers, step);
    emit_bundle(lowering_, sweep_, std::span(chunks).first(rows_.size()),
                {.column = column,
                 .across_rows = true,
                 .chains_are_variables = loops,
                 .stream = sweep_.stores.empty() ? 0 : tiles_.stream,
                 .prefetch_stores = store_distance_});
    for (const auto& [at, stride] : cursors) b_.advance(at, stride);
  };
  b_.count(begin, end, step, one_column, 4);
}

}  // namespace rowjit::jit::cpu
