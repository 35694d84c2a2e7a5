// The reductions of a row, on the functions of an OrderStage.
//
// The first read leaves the maximum of each chunk and of each cell. With those, the few keys that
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
        search_(run, cols + run.lanes(), arena),
        tops_(arena.take<Lane>(chunks_)),
        sums_(arena.take<Lane>(chunks_)),
        cells_(arena.take<Lane>(chunks_ * run.lanes())),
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
        run_(jit::cpu::kFindTops,
             {.keys = keys, .to = copied_, .chunks = tops_, .cells = cells_, .count = cols_});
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

  /// Whether packing would cost less than it saves. It reads only the chunks that reach the floor,
  /// and takes about half as long as computing weights.
  [[nodiscard]] bool repays_packing(Lane floor, bool has_weights) const {
    if (view_.count <= run_.chunk() || floor == view_floor_) return false;
    const std::int64_t chunks =
        std::count_if(tops_, tops_ + chunks_, [&](Lane top) { return top >= floor; });
    if (2 * chunks * run_.chunk() <= view_.count) return true;
    if (has_weights || view_.keys != row_ || floor == std::numeric_limits<Lane>::lowest())
      return false;
    const std::int64_t cells = chunks_ * run_.lanes();
    const auto reaching =
        run_.split({cells_, cells}, {just_below(floor), kEnd<Lane>}, packed_, sums_);
    return 8 * reaching.within.count <= 7 * cells;
  }

  /// Afterwards the view has all the keys that reach the floor, and perhaps others.
  void view_from(Lane floor, bool has_weights) {
    if (floor < view_floor_) view_whole_row();
    if (!repays_packing(floor, has_weights)) return;
    start_count_ = 0;
    for (std::int64_t chunk = 0; chunk < chunks_; ++chunk) {
      starts_[start_count_].column = chunk * run_.chunk();
      start_count_ += tops_[chunk] >= floor ? 1 : 0;
    }
    const Bracket<Lane> reaching = {just_below(floor), kEnd<Lane>};
    view_ = {packed_, 0};
    view_floor_ = floor;
    for (auto& [column, place] : std::span(starts_, start_count_)) {
      place = view_.count;
      const List<Lane> chunk = {row_ + column, std::min(run_.chunk(), cols_ - column)};
      view_.count += run_.split(chunk, reaching, packed_ + place, sums_).within.count;
    }
  }

  double kth_largest(double wanted) {
    if (wanted > static_cast<double>(cols_)) return -kEnd<double>;
    const std::int64_t k = to_integer(wanted);
    if (k <= 1) return top_;
    const auto among = [&](const Lane* keys, std::int64_t count) {
      return count < k ? -kEnd<Lane>
                       : search_.find({keys, count}, top_, static_cast<double>(count - k), nullptr);
    };
    // The k-th largest of some maxima is a floor that k keys reach, and usually not many more.
    const std::int64_t cells = chunks_ * run_.lanes();
    const Lane floor = 2 * k <= chunks_ ? among(tops_, chunks_)
                       : 2 * k <= cells ? among(cells_, cells)
                                        : -kEnd<Lane>;
    if (floor == top_) return top_;
    view_from(std::max(floor, std::numeric_limits<Lane>::lowest()), false);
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
    view_from(floor, may_keep && view_.weights != nullptr);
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
  Lane *tops_, *sums_, *cells_, *copied_, *packed_, *weights_;
  Start* starts_;
  // Of the open row.
  const Lane* row_ = nullptr;
  Lane top_ = 0, view_floor_ = 0;
  List<Lane> view_ = {};
  std::int64_t start_count_ = 0;
  Weigher<Lane> weigher_ = {};  // What gave the view its weights, if it has any.
};

}  // namespace rowjit::runtime::ordering
