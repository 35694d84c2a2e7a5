#include "runtime/cpu/sweeps/slices.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <variant>

namespace rowjit::runtime {
namespace {

using jit::divide_up;
using jit::cpu::Turn;

// The intermediates of so many rows stay in L2, and so do so many bytes of tensors.
constexpr std::int64_t kSliceRows = 8 << 10, kSliceBytes = 1 << 20;
// Fewer rows would not repay setting up the stages.
constexpr std::int64_t kLeastRows = 8;
// Where rows lie side by side, a slice should take long runs of memory, and whole tiles. Its runs
// are shorter only to give each worker some.
constexpr std::int64_t kSideBySideRows = 1024, kLeastSideBySideRows = 256;
// A part has so many elements, to repay its totals, and all parts have about so many totals.
constexpr std::int64_t kPartElements = 16 << 10, kTotals = 64 << 10;
constexpr std::int64_t kFewParts = 16, kManyParts = 256;
// Sharing out each stage costs about as much as so many elements.
constexpr std::int64_t kForkElements = 16 << 10;
// Beside longer rows a scalar stage costs nothing, and a sweep is shared out more evenly.
constexpr std::int64_t kShortRow = 256;

constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return divide_up(a, b) * b; }

/// A sum adds blocks of this many positions, which a slice must not cut.
std::int64_t block_of(const jit::cpu::Plan& plan) {
  for (const jit::cpu::StageCode& code : plan.stage_code) {
    for (const jit::cpu::ScalarLoop& loop : code.scalar.loops) {
      if (loop.reduces && (loop.inner & ir::kPerRow) != 0) return jit::cpu::kScalarBlock;
    }
  }
  return 1;
}

std::int64_t row_bytes(const Geometry& geometry) {
  std::int64_t bytes = 0;
  for (const Geometry::Operand& operand : std::span(geometry.operands).first(geometry.size))
    bytes += operand.axes == ir::kPerElement ? operand.element_bytes * geometry.cols : 0;
  return bytes;
}

}  // namespace

Slices::Slices(const jit::cpu::Plan& plan, const Geometry& geometry,
               const IntermediateMemory& intermediates, bool in_order, int workers)
    : all(intermediates.places(ir::kPerRow)), rows_each(geometry.rows / all), together(in_order) {
  const std::int64_t block = block_of(plan), row_cost = geometry.cols + kScalarColumns;
  if (std::ranges::count(plan.slicing.turns, Turn::kAcross) > 0) {
    most_parts = std::min(all, std::clamp(kTotals / rows_each, kFewParts, kManyParts));
    // A power of two, as most batches are.
    const std::uint64_t fewest = divide_up(kPartElements, rows_each * row_cost);
    part = block > 1 ? block : static_cast<std::int64_t>(std::bit_ceil(fewest));
    part *= divide_up(all, part * most_parts);
  }

  const bool reads_again = std::ranges::count_if(plan.stages, [](const jit::Stage& stage) {
                             return std::holds_alternative<jit::SweepStage>(stage);
                           }) > 1;
  const bool strided = plan.variant.layout == jit::Layout::strided;
  const std::int64_t least = strided ? kSideBySideRows : kLeastRows;
  const std::int64_t most_rows =
      reads_again ? std::clamp(kSliceBytes / row_bytes(geometry), least, kSliceRows) : kSliceRows;
  most = round_up(std::max<std::int64_t>(most_rows / rows_each, 1), block);
  groups = groups_each = intermediates.places(ir::kPerGroup);
  const auto set_size = [&](std::int64_t wanted, std::int64_t limit) {
    size = std::min(round_up(wanted, wanted > part ? part : block), limit);
    if (size > part) size -= size % part;
  };

  // Equal slices, as many for each worker.
  const std::int64_t count = round_up(divide_up(geometry.rows, most_rows), workers);
  set_size(divide_up(all, count), most);
  if (together && plan.slicing.cuts_groups && count > all) {
    const std::int64_t each = rows_each / groups;
    const std::int64_t pieces =
        std::min(round_up(divide_up(count, all), workers / std::gcd<std::int64_t>(all, workers)),
                 std::max<std::int64_t>(rows_each / (strided ? kLeastSideBySideRows : 1), 1));
    const bool tiles = strided || geometry.cols <= kShortRow;
    groups_each = std::min(groups, round_up(divide_up(groups, pieces),
                                            tiles ? kTileRows / std::gcd(each, kTileRows) : 1));
  }

  if (workers > 1) {
    // Both times are in elements. Otherwise the scalar stages are all the caller's, and the rows
    // change cores between the stages.
    const std::int64_t busiest = divide_up(units(), workers) * std::min(unit(), all) *
                                 (rows_each / groups) * groups_each * row_cost;
    const std::int64_t otherwise =
        geometry.rows * geometry.cols / workers + geometry.rows * kScalarColumns + kForkElements;
    by_workers = together && plan.variant.layout != jit::Layout::split &&
                 (reads_again || geometry.cols <= kShortRow) &&
                 busiest <= otherwise + otherwise / 8;
    if (!by_workers) set_size(all, most * workers), groups_each = groups;
  }
  reuses_room = together && plan.slicing.phase_ends.size() == 1;
}

}  // namespace rowjit::runtime
