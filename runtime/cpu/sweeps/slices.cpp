// The part of a SweepLaunch that runs a Plan with scalar stages, on one slice after another.

#include <algorithm>
#include <optional>
#include <span>
#include <variant>

#include "runtime/call/shapes.hpp"
#include "runtime/cpu/sweeps/launch.hpp"

namespace rowjit::runtime {
namespace {

using jit::cpu::Turn;

// For each worker: the intermediates of so many rows stay in L2, and so many bytes of tensors in
// L3. Slices that would fit those in L2 too gain less than they cost.
constexpr std::int64_t kSliceRows = 8 << 10, kSliceBytes = 4 << 20;
// Fewer would not fill the tiles of a kernel.
constexpr std::int64_t kLeastSliceRows = 64;

}  // namespace

void SweepLaunch::choose_slices() {
  std::int64_t sweeps = 0, grain = 1, row_bytes = 0;
  for (std::size_t number = 0; number < plan_.stages.size(); ++number) {
    sweeps += std::holds_alternative<jit::SweepStage>(plan_.stages[number]) ? 1 : 0;
    // A sum must have the same blocks as without slices.
    for (const jit::cpu::ScalarLoop& loop : plan_.stage_code[number].scalar.loops) {
      if (loop.reduces && (loop.inner & ir::kPerRow) != 0) grain = jit::cpu::kScalarBlock;
    }
  }
  for (const Geometry::Operand& operand : std::span(geometry_.operands).first(geometry_.size))
    row_bytes += operand.axes == ir::kPerElement ? operand.element_bytes * geometry_.cols : 0;

  const std::int64_t rows =
      workers_ *
      (sweeps > 1 ? std::clamp(kSliceBytes / row_bytes, kLeastSliceRows, kSliceRows) : kSliceRows);
  if (geometry_.rows <= rows || !intermediates_.can_slice(bind(call_, checked_), geometry_)) return;
  const std::int64_t all = intermediates_.places(ir::kPerRow), rows_each = geometry_.rows / all;
  slice_rows_ = divide_up(std::max<std::int64_t>(rows / rows_each, 1), grain) * grain;
  // With fewer rows in each position, a slice may have more in all.
  intermediates_.shrink(std::min(slice_rows_ + 1, all));
}

std::int64_t SweepLaunch::scalar_bytes(std::size_t stage) const {
  const auto& scalar = std::get<jit::ScalarStage>(plan_.stages[stage]);
  return ScalarLaunch{dispatcher_, executable_, scalar, plan_.stage_code[stage], {}}.memory_bytes(
      intermediates_.places(scalar.kept));
}

void SweepLaunch::run_scalar(std::size_t number, Turn turn, Range slice, const ir::Binding& whole,
                             std::byte* workspace) const {
  const bool across = turn_of(number) == Turn::kAcross;
  if (!across && turn_of(number) != turn) return;
  const auto& stage = std::get<jit::ScalarStage>(plan_.stages[number]);
  const ScalarLaunch launch = {dispatcher_, executable_, stage, plan_.stage_code[number], slice};
  const ir::Binding binding =
      intermediates_.bind(stage, whole, geometry_, workspace + intermediates_start_);
  std::byte* memory = workspace + workers_start_ + (across ? workers_bytes_ : 0);
  for (std::size_t earlier = 0; across && earlier < number; ++earlier)
    memory += turn_of(earlier) == Turn::kAcross ? scalar_bytes(earlier) : 0;

  if (!across || turn == Turn::kBefore) launch.start(binding, memory);
  if (!across || turn == Turn::kEachSlice) launch.reduce(binding, memory);
  if (across && turn != Turn::kAfter) return;
  std::optional<ir::DataFault> fault = launch.finish(binding, memory);
  if (!fault) return;
  fault->operand = stage.sources[fault->operand].index;
  refuse_data(call_, *fault);
}

void SweepLaunch::run_slices(std::byte* workspace) const {
  const ir::Binding whole = bind(call_, checked_);
  const std::int64_t all = whole.count(ir::kPerRow), rows_each = geometry_.rows / all;
  const auto take_turn = [&](Turn turn, Range slice) {
    const Range rows = {slice.first * rows_each, slice.count * rows_each};
    for (std::size_t number = 0; number < plan_.stages.size(); ++number) {
      if (std::holds_alternative<jit::ScalarStage>(plan_.stages[number])) {
        run_scalar(number, turn, slice, whole, workspace);
      } else if (turn == Turn::kEachSlice) {
        run_sweeps(number, rows, workspace);
      }
    }
  };

  if (slice_rows_ == 0) return take_turn(Turn::kEachSlice, {0, all});
  take_turn(Turn::kBefore, {0, all});
  for (std::int64_t first = 0; first < all; first += slice_rows_)
    take_turn(Turn::kEachSlice, {first, std::min(slice_rows_, all - first)});
  take_turn(Turn::kAfter, {0, all});
}

}  // namespace rowjit::runtime
