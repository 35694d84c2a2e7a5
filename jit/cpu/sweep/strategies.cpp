#include "jit/cpu/sweep/strategies.hpp"

#include <algorithm>
#include <array>

#include "jit/cpu/sweep/tile_sweep.hpp"

namespace rowjit::jit::cpu {
namespace {

// Rows of f32 that stay in L1 beside the operands, in columns over all that are kept.
constexpr std::int64_t kKeptInCache = 2048;
// A tile with more than this, counting its operands twice for the next tile's, overflows L1.
// Several reductions gain enough from a tile to bear a third more.
constexpr std::int64_t kMostTileBytes = 48 << 10, kMostTileBytesForSeveral = 64 << 10;

}  // namespace

std::string_view name_of(Strategy strategy) {
  constexpr std::array<std::string_view, 4> kNames = {"narrow", "medium", "long", "strided"};
  return kNames[static_cast<std::size_t>(strategy)];
}

std::int64_t longest_kept_widened(const ir::Program& program) {
  const std::int64_t halves = std::ranges::count_if(program.operands, is_half);
  // In whole vectors, or it could divide a class of narrow rows.
  return halves == 0 ? 0 : kKeptInCache / halves & -kMostLanes;
}

Keeping keeping_for(const ir::Program& program, const Variant& variant) {
  const std::int64_t longest = variant.cols.max, lanes = lanes_of(variant.isa);
  const bool strided = variant.layout == Layout::strided;
  // Many columns at a large stride fall into few cache sets, and push each other out.
  return {.allowed = longest <= (strided ? kPlainVectors * lanes : kMaxKeptColumns),
          .loads_are_dear = strided && longest > kTileColumnsInCache,
          .widening_is_dear = !strided && longest <= longest_kept_widened(program)};
}

Strategy choose_strategy(const ir::Program& program, const Schedule& schedule,
                         const SweepVariant& variant) {
  if (variant.layout == Layout::strided) return Strategy::kStrided;
  if (variant.layout == Layout::split) return Strategy::kLong;
  const std::int64_t lanes = variant.order.lanes, step = lanes_of(variant.isa);
  if (variant.cols.max > kNarrowVectors * lanes) return Strategy::kMedium;
  // In the steps of the classes, so that an exact kernel needs no more scratch than its class's.
  const std::int64_t cols = divide_up(variant.cols.max, step) * step;
  std::int64_t bytes = size_of(variant.lane) * std::ssize(schedule.kept);
  for (const ir::Operand& operand : program.operands)
    bytes += operand.axes == ir::kPerElement ? 2 * size_of(operand.dtype) : 0;
  std::size_t reductions = 0;
  for (const Sweep& sweep : schedule.sweeps) reductions += sweep.reductions.size();
  const std::int64_t most = reductions > 1 ? kMostTileBytesForSeveral : kMostTileBytes;
  // Very short rows gain too much from being reduced together.
  const bool narrow = cols <= 2 * kGroupVectors * lanes || lanes * cols * bytes <= most;
  return narrow ? Strategy::kNarrow : Strategy::kMedium;
}

}  // namespace rowjit::jit::cpu
