// The part of a SweepLaunch that runs a Plan with scalar stages: each phase on one slice after
// another.

#include <algorithm>
#include <optional>
#include <variant>

#include "runtime/call/shapes.hpp"
#include "runtime/cpu/sweeps/launch.hpp"

namespace rowjit::runtime {

using jit::cpu::Turn;

std::int64_t SweepLaunch::choose_slices() {
  whole_ = bind(call_, checked_);
  const bool in_order =
      plan_.partials == 0 && term_sums_.empty() && intermediates_.can_slice(*whole_, geometry_);
  slices_ = Slices(plan_, geometry_, intermediates_, in_order, workers_);
  // With fewer rows in each position, a slice may have more in all.
  const auto room_for = [&](int slices) {
    return std::min(slices_.most * slices + 1, slices_.all);
  };
  IntermediateMemory of_worker = intermediates_;
  of_worker.shrink(room_for(1));
  const std::int64_t pitch = of_worker.bytes() + (workers_ > 1 ? kWorkerGap : 0);
  if (slices_.reuses_room) {
    intermediates_.shrink(room_for(slices_.by_workers ? 1 : workers_));
    if (slices_.by_workers) intermediates_pitch_ = pitch;
  }
  // Even if they do not, workers may take the slices of a call with fewer rows.
  return std::max(intermediates_.bytes(), pitch * workers_);
}

ScalarLaunch SweepLaunch::scalar_launch(std::size_t stage) const {
  return {dispatcher_, executable_, std::get<jit::ScalarStage>(plan_.stages[stage]),
          plan_.stage_code[stage]};
}

std::int64_t SweepLaunch::totals_bytes(std::size_t stage) const {
  const ScalarLaunch launch = scalar_launch(stage);
  const ir::AxisSet kept = launch.stage.kept;
  const std::int64_t rows = (kept & ir::kPerRow) != 0 ? std::min(slices_.most + 1, slices_.all) : 1;
  return launch.totals_bytes(rows * intermediates_.places(kept & ~ir::kPerRow));
}

std::byte* SweepLaunch::totals_of_parts(std::size_t stage, std::byte* workspace) const {
  std::byte* totals = workspace + workers_start_ + workers_bytes_;
  for (std::size_t earlier = 0; earlier < stage; ++earlier) {
    if (plan_.slicing.turns[earlier] == Turn::kAcross)
      totals += slices_.most_parts * totals_bytes(earlier);
  }
  return totals;
}

void SweepLaunch::run_scalar(std::size_t number, Turn turn, const Slice& slice,
                             std::byte* workspace, int worker) const {
  const Turn own = plan_.slicing.turns[number];
  if (own == Turn::kAcross ? turn == Turn::kBefore : own != turn) return;
  const ScalarLaunch launch = scalar_launch(number);
  ir::Binding binding =
      intermediates_.bind(launch.stage, *whole_, geometry_, workspace + intermediates_start_);
  for (std::size_t i = 0; worker > 0 && i < launch.stage.sources.size(); ++i) {
    const auto [kind, index] = launch.stage.sources[i];
    if (kind == jit::Source::Kind::kIntermediate &&
        (plan_.intermediates[index].axes & ir::kPerRow) != 0)
      binding.operands[i].data += worker * intermediates_pitch_;
  }
  std::byte* const memory = workspace + workers_start_ + worker * worker_bytes_;
  std::byte* const totals =
      own == Turn::kAcross ? totals_of_parts(number, workspace) : memory + launch.memory_bytes();

  if (own != Turn::kAcross) {
    launch.reduce(binding, slice, memory, totals, true);
  } else if (const std::int64_t each = totals_bytes(number), part = slices_.part;
             turn == Turn::kAfter) {
    for (std::int64_t i = 1; i * part < slices_.all; ++i)
      launch.merge(binding, totals, totals + i * each);
  } else {
    const std::int64_t end = slice.rows.first + slice.rows.count;
    for (std::int64_t first = slice.rows.first; first < end; first += part) {
      launch.reduce(binding, {{first, std::min(part, end - first)}, slice.groups, slice.origin},
                    memory, totals + first / part * each, first % part == 0);
    }
    return;
  }
  std::optional<ir::DataFault> fault = launch.finish(binding, slice, memory, totals);
  if (!fault) return;
  fault->operand = launch.stage.sources[fault->operand].index;
  refuse_data(call_, *fault);
}

void SweepLaunch::take_turn(Range stages, Turn turn, const Slice& slice, std::byte* workspace,
                            int worker) const {
  const std::int64_t each = slices_.rows_each / slices_.groups;
  const Range rows = {slice.rows.first * slices_.rows_each + slice.groups.first * each,
                      slice.rows.count * slice.groups.count * each};
  for (std::int64_t number = stages.first; number < stages.first + stages.count; ++number) {
    if (std::holds_alternative<jit::ScalarStage>(plan_.stages[number])) {
      run_scalar(number, turn, slice, workspace, worker);
    } else if (turn == Turn::kEachSlice) {
      run_sweeps(number, rows, slice.origin * slices_.rows_each, workspace,
                 slices_.by_workers ? std::optional(worker) : std::nullopt);
    }
  }
}

void SweepLaunch::run_phase(Range stages, std::byte* workspace) const {
  if (stages.count == 1 && std::holds_alternative<jit::SweepStage>(plan_.stages[stages.first]))
    return run_sweeps(stages.first, {0, geometry_.rows}, 0, workspace);

  const Slices& cut = slices_;
  const std::int64_t pieces = divide_up(cut.groups, cut.groups_each);
  const auto run_unit = [&](std::int64_t unit, int worker) {
    const std::int64_t begin = unit / pieces * cut.unit(), group = unit % pieces * cut.groups_each;
    const std::int64_t end = std::min(begin + cut.unit(), cut.all);
    for (std::int64_t first = begin; first < end; first += cut.size) {
      const Slice slice = {{first, std::min(cut.size, end - first)},
                           {group, std::min(cut.groups_each, cut.groups - group)},
                           cut.reuses_room ? first : 0};
      take_turn(stages, Turn::kEachSlice, slice, workspace, worker);
    }
  };
  const Slice everything = {{0, cut.all}, {0, cut.groups}, 0};
  take_turn(stages, Turn::kBefore, everything, workspace, 0);
  share_out(dispatcher_, cut.by_workers ? workers_ : 1, plan_.flush_subnormals, cut.units(), 1,
            [&](std::int64_t begin, std::int64_t end, int worker) {
              for (std::int64_t unit = begin; unit < end; ++unit) run_unit(unit, worker);
            });
  take_turn(stages, Turn::kAfter, everything, workspace, 0);
}

void SweepLaunch::run_phases(std::byte* workspace) const {
  std::int64_t first = 0;
  for (const std::int64_t end : plan_.slicing.phase_ends) {
    const std::int64_t count = slices_.together ? end - first : 1;
    for (; first < end; first += count) run_phase({first, count}, workspace);
  }
}

}  // namespace rowjit::runtime
