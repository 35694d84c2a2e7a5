// The reductions of a row, on the functions of an OrderStage.
//
// The first read leaves the maximum of each chunk. With those, the few keys that
// reach a high floor are quickly packed, and later reductions see only them: the *view*.
#pragma once

#include <cstring>

#include "base/elements.hpp"
#include "ir/interpret/order_interpreter.hpp"
#include "runtime/cpu/order/search.hpp"

namespace rowjit::runtime::ordering {

template <class Lane>
class Reducer final : public ir::RowReducer {
 public:
  Reducer(const Functions<Lane>& run, const jit::OrderStage& stage, std::int64_t cols, Arena& arena)
      : run_(run),
        stage_(stage),
        cols_(cols),
        chunks_(run.chunks(cols)),
        search_(run, cols, arena),
        tops_(arena.take<Lane>(chunks_)),
        sums_(arena.take<Lane>(chunks_)),
        copied_(arena.take<Lane>(cols + run.lanes())),
        packed_(arena.take<Lane>(cols + run.lanes())),
        weights_(arena.take<Lane>(cols + run.lanes())),
        starts_(arena.take<Start>(chunks_)) {}

  void open(const std::byte* keys, std::int64_t step) override {
    const std::int64_t size = size_of(stage_.dtype());
    const bool widens = size != sizeof(Lane);
    if (step != size || reinterpret_cast<std::uintptr_t>(keys) % size != 0) {
      auto* const dense = reinterpret_cast<std::byte*>(widens ? packed_ : copied_);
      widens ? gather<2>(keys, step, dense) : gather<sizeof(Lane)>(keys, step, dense);
      keys = dense;
    }
    const std::int64_t nans =
        run_(jit::cpu::kFindTops, {.keys = keys, .to = copied_, .chunks = tops_, .count = cols_});
    top_ = nans != 0 ? std::numeric_limits<Lane>::quiet_NaN() : largest_top();
    row_ = widens ? copied_ : reinterpret_cast<const Lane*>(keys);
    view_whole_row();
  }

  double reduce(ir::NodeId id, std::span<const double> values) override {
    const ir::Node& node = stage_.program[id];
    const double last = values[node.arguments().back()];
    switch (node.opcode) {
      case ir::Opcode::kMax:
        return top_;
      case ir::Opcode::kKthLargest:
        return kth_largest(last);
      case ir::Opcode::kSum:
        return weigh(id, values);
      case ir::Opcode::kMassThreshold: {
        if (last >= 1) return -kEnd<double>;
        if (floor_of(id, values) == top_) return top_;
        const double total = weigh(id, values);
        return search_.find(view_, top_, (1 - last) * total, &weigher_);
      }
      default:
        return first_beyond(last * weigh(id, values));
    }
  }

 private:
  /// Where a chunk's keys lie in a view that is packed.
  struct Start {
    std::int64_t column, place;
  };

  template <int kBytes>
  void gather(const std::byte* from, std::int64_t step, std::byte* to) const {
    for (std::int64_t i = 0; i < cols_; ++i) std::memcpy(to + i * kBytes, from + i * step, kBytes);
  }

  [[nodiscard]] Lane largest_top() const {
    std::array<Lane, 2> tops = {tops_[0], tops_[chunks_ - 1]};
    for (std::int64_t i = 0; i + 1 < chunks_; i += 2)
      tops = {std::max(tops[0], tops_[i]), std::max(tops[1], tops_[i + 1])};
    return std::max(tops[0], tops[1]);
  }

  void view_whole_row() {
    view_ = {row_, cols_};
    view_floor_ = -kEnd<Lane>;
  }

  [[nodiscard]] std::int64_t chunks_reaching(Lane floor) const {
    return std::count_if(tops_, tops_ + chunks_, [&](Lane top) { return top >= floor; });
  }

  /// Makes the keys that reach the floor the view. It reads only the chunks that have any.
  void pack_from(Lane floor) {
    start_count_ = 0;
    for (std::int64_t chunk = 0; chunk < chunks_; ++chunk) {
      starts_[start_count_].column = chunk * run_.chunk();
      start_count_ += tops_[chunk] >= floor ? 1 : 0;
    }
    typename Functions<Lane>::Arguments arguments = {
        .to = packed_, .chunks = sums_, .low = {just_below(floor)}, .high = {kEnd<Lane>}};
    for (auto& [column, place] : std::span(starts_, start_count_)) {
      place = arguments.to - packed_;
      arguments.keys = row_ + column;
      arguments.count = std::min(run_.chunk(), cols_ - column);
      arguments.to += run_.packed_by(jit::cpu::kSplitByCount, arguments);
    }
    view_ = {packed_, arguments.to - packed_};
    view_floor_ = floor;
  }

  /// Afterwards the view has all the keys that reach the floor, and perhaps others. To pack a key
  /// takes about as long as to weigh it, so it pays only where most chunks are left out.
  void view_from(Lane floor) {
    if (floor < view_floor_) view_whole_row();
    if (view_.count > run_.chunk() && floor > view_floor_ &&
        2 * chunks_reaching(floor) * run_.chunk() <= view_.count)
      pack_from(floor);
  }

  double kth_largest(double wanted) {
    if (wanted > static_cast<double>(cols_)) return -kEnd<double>;
    const std::int64_t k = to_integer(wanted);
    if (k <= 1) return top_;
    const auto among = [&](const Lane* keys, std::int64_t count) {
      return count < k ? -kEnd<Lane>
                       : search_.find({keys, count}, top_, static_cast<double>(count - k), nullptr);
    };
    view_whole_row();
    if (8 * k <= 7 * chunks_) {
      // The k-th largest of the maxima is a floor that k keys reach, and usually not many more.
      const Lane floor = std::max(among(tops_, chunks_), std::numeric_limits<Lane>::lowest());
      if (floor == top_) return top_;
      const bool is_widely_tied = 2 * chunks_reaching(floor) > chunks_ + k;
      if (!is_widely_tied) pack_from(floor);
    } else if (cols_ > run_.chunk()) {
      if (const auto floor = search_.guess_floor(view_, k)) pack_from(*floor);
      if (view_.count < k) view_whole_row();
    }
    return among(view_.keys, view_.count);
  }

  /// Of a reduction's weight: the least Lane that reaches it.
  [[nodiscard]] Lane floor_of(ir::NodeId id, std::span<const double> values) const {
    const ir::NodeId floor = stage_.uses[id].floor;
    if (floor == ir::kNoNode) return -kEnd<Lane>;
    const auto nearest = static_cast<Lane>(values[floor]);
    return nearest < values[floor] ? std::nextafter(nearest, kEnd<Lane>) : nearest;
  }

  /// Gives the view the weights of a reduction, and `sums_` their sums. Keys below its floor may
  /// keep a weight that an earlier one gave them, unless it is a threshold. Gives the total.
  double weigh(ir::NodeId id, std::span<const double> values) {
    const int weight = stage_.uses[id].weight;
    const Lane floor = floor_of(id, values);
    const bool may_keep = weigher_.function == jit::cpu::kWeigh + weight &&
                          weigher_.arguments.low.value <= floor &&
                          stage_.program[id].opcode != ir::Opcode::kMassThreshold;
    view_from(floor);
    weigher_.arguments.low.value = floor;
    if (may_keep && view_.weights != nullptr && view_.count > 0) {
      const typename Functions<Lane>::Arguments arguments = {.keys = view_.keys,
                                                             .weights = view_.weights,
                                                             .chunks = sums_,
                                                             .count = view_.count,
                                                             .low = {floor}};
      run_(jit::cpu::kSumFrom, arguments);
      return run_.total(arguments);
    }
    weigher_.function = jit::cpu::kWeigh + weight;
    std::size_t slot = 0;
    for (const ir::NodeId value : stage_.weights[weight].values)
      weigher_.arguments.values[slot++].value = static_cast<Lane>(values[value]);
    return weigher_(run_, view_, weights_, sums_);
  }

  /// A chunk's sum may have lost its small weights. So `mass` becomes a share of that sum, and the
  /// chunk is summed again in f64. Then even the least weight has its chance.
  [[nodiscard]] double first_beyond(double mass) const {
    std::int64_t found = -1;
    double before = 0, through = 0;
    for (std::int64_t chunk = 0; chunk < run_.chunks(view_.count) && through <= mass; ++chunk) {
      if (sums_[chunk] == 0) continue;
      found = chunk, before = through;
      through += sums_[chunk];
    }
    if (found < 0) return -1;

    const std::int64_t first = found * run_.chunk();
    const std::int64_t count = std::min(run_.chunk(), view_.count - first);
    const Lane floor = weigher_.arguments.low.value;
    std::array<double, jit::cpu::kChunkVectors * jit::cpu::kMostLanes> running;
    double sum = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      sum += view_.weights[first + i] * static_cast<Lane>(view_.keys[first + i] >= floor);
      running[i] = sum;
    }
    const double wanted = (mass - before) / sums_[found] * sum;
    const std::span sums(running.data(), count);
    const auto place =
        wanted < sum ? std::ranges::upper_bound(sums, wanted) : std::ranges::lower_bound(sums, sum);
    return static_cast<double>(column_of(first + (place - sums.begin())));
  }

  [[nodiscard]] std::int64_t column_of(std::int64_t place) const {
    if (view_.keys == row_) return place;
    const Start& start =
        *(std::ranges::upper_bound(starts_, starts_ + start_count_, place, {}, &Start::place) - 1);
    std::int64_t column = start.column;
    for (std::int64_t left = place - start.place + 1; left > 0; ++column)
      left -= row_[column] >= view_floor_ ? 1 : 0;
    return column - 1;
  }

  const Functions<Lane>& run_;
  const jit::OrderStage& stage_;
  std::int64_t cols_, chunks_;
  Search<Lane> search_;
  Lane *tops_, *sums_, *copied_, *packed_, *weights_;
  Start* starts_;
  // Of the open row.
  const Lane* row_ = nullptr;
  Lane top_ = 0, view_floor_ = 0;
  List<Lane> view_ = {};
  std::int64_t start_count_ = 0;
  Weigher<Lane> weigher_ = {};  // What gave the view its weights, if it has any.
};

}  // namespace rowjit::runtime::ordering
