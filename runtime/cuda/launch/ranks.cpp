#include "runtime/cuda/launch/ranks.hpp"

#include <algorithm>
#include <bit>

#include "base/format.hpp"
#include "runtime/cuda/failure.hpp"
#include "runtime/cuda/launch/kernel.hpp"

namespace rowjit::runtime::cuda {
namespace {

using jit::divide_up;
using jit::cuda::kRankThreads;

constexpr std::int64_t kSiftTile = jit::cuda::kSiftTile;
// An item has 32 bits for its column, and a kernel counts within a run in an int.
constexpr std::int64_t kMostColumns = 0xffffffff, kLongestRun = 1 << 30;
constexpr std::int64_t kLeastColumnsPerLane = 32;

int bits_for(std::int64_t count) { return std::bit_width(static_cast<std::uint64_t>(count - 1)); }

jit::cuda::RankArguments::Operand operand_of(const ir::RankBinding::View& view) {
  return {reinterpret_cast<std::uintptr_t>(view.data), view.step, view.strides};
}

}  // namespace

RankLaunch::RankLaunch(const jit::cuda::Plan& plan, const ir::Binding& binding, const Scope& scope)
    : spreads_(plan.find<jit::RankStage>()->spreads),
      binding_(*plan.find<jit::RankStage>(), binding),
      stream_(scope.stream()),
      threads_(1024 * scope.properties().multiprocessors) {
  if (spreads_ || binding_.rows == 0 || binding_.k == 0) return;
  if (binding_.cols > kMostColumns) {
    throw Failure(ErrorCode::unsupported,
                  formatted("expected rows of fewer than 2^32 elements, got {}", binding_.cols));
  }
  // Fewer rows may no longer lie side by side.
  const bool dense = binding_.x.step == binding_.element_bytes;
  buffer_bytes_ = jit::padded(8 * std::max(cut(false).most_items, cut(!dense).most_items));
}

RankLaunch::Cut RankLaunch::cut(bool side_by_side) const {
  const std::int64_t rows = binding_.rows, cols = binding_.cols, k = binding_.k;
  const bool one_lane = side_by_side && k <= 16;
  const bool turns = one_lane || k <= (cols <= 1024 ? 32 : 2);
  const int lane_bits = one_lane ? 0 : std::clamp(bits_for(cols) - 3, 1, 5);
  const std::int64_t unit = turns ? kLeastColumnsPerLane << lane_bits : 2 * kSiftTile;
  // Rows are cut only until there are enough runs to fill the GPU, unless k is too large to sift.
  const std::int64_t most = divide_up(cols, unit);
  const std::int64_t least = k > kSiftTile / 2 ? most : divide_up(cols, kLongestRun);
  const std::int64_t enough = threads_ / (turns ? 1 << lane_bits : kRankThreads);
  const std::int64_t span = divide_up(most, std::clamp(enough / rows, least, most)) * unit;
  const std::int64_t runs = std::max(std::min(rows * most, enough), least > 1 ? rows * least : 0);
  return {turns ? jit::cuda::kTakeTurns : jit::cuda::kSift, lane_bits, span,
          most == 1 ? 0 : runs * std::min(k, 2 * kSiftTile)};
}

void RankLaunch::run(const Module& module, CUdeviceptr workspace) const {
  const std::int64_t rows = binding_.rows, cols = binding_.cols, k = binding_.k;
  if (rows == 0 || (k == 0 && !spreads_)) return;
  const Cut first = spreads_
                        ? Cut{jit::cuda::kSpreadRows, std::clamp(bits_for(cols) - 2, 0, 8), cols, 0}
                        : cut(binding_.extents[0] >= 4 &&
                              std::abs(binding_.x.strides[0]) < std::abs(binding_.x.step) &&
                              binding_.x.step != binding_.element_bytes);
  jit::cuda::RankArguments arguments = {.x = operand_of(binding_.x),
                                        .values = operand_of(binding_.values),
                                        .indices = operand_of(binding_.indices),
                                        .extents = binding_.extents,
                                        .from = workspace + buffer_bytes_,
                                        .to = workspace,
                                        .rows = rows,
                                        .cols = cols,
                                        .k = k,
                                        .span = first.span,
                                        .runs = divide_up(cols, first.span),
                                        .pitch = 0,
                                        .rank = binding_.rank,
                                        .lane_bits = first.lane_bits};
  arguments.pitch = arguments.runs * std::min(k, first.span);
  const auto launch = [&](jit::cuda::RankKernel kernel, std::int64_t threads, bool is_last) {
    const std::int64_t blocks = divide_up(threads, kRankThreads);
    check_grid(blocks, rows);
    if (is_last) arguments.to = 0;
    KernelLaunch{module.functions[0][kernel], stream_, &arguments, kRankThreads}.run(blocks);
    std::swap(arguments.from, arguments.to);
  };
  const int threads = first.kernel == jit::cuda::kSift ? kRankThreads : 1 << first.lane_bits;
  launch(first.kernel, rows * arguments.runs * threads, arguments.runs == 1);
  while (arguments.runs > 1) {
    // Joining more runs at once saves launches, but is more work.
    const std::int64_t items = rows * arguments.runs * std::min(k, arguments.span);
    arguments.lane_bits = std::min(bits_for(arguments.runs), items <= threads_ / 4 ? 5 : 2);
    const std::int64_t left = divide_up(arguments.runs, 1 << arguments.lane_bits);
    launch(jit::cuda::kMerge, items << arguments.lane_bits, left == 1);
    arguments.span <<= arguments.lane_bits;
    arguments.runs = left;
  }
}

}  // namespace rowjit::runtime::cuda
