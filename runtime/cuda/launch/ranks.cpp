#include "runtime/cuda/launch/ranks.hpp"

#include <algorithm>
#include <bit>

#include "base/format.hpp"
#include "runtime/cuda/failure.hpp"
#include "runtime/cuda/launch/kernel.hpp"

namespace rowjit::runtime::cuda {
namespace {

using jit::divide_up;
using jit::cuda::kManyRanks;
using jit::cuda::kRankThreads;
using jit::cuda::kRankVectors;

constexpr std::int64_t kMostKept = 4096;  // By a block that sifts.
// An item has 32 bits for its column, and a kernel counts within a run in an int.
constexpr std::int64_t kMostColumns = 0xffffffff, kLongestRun = 1 << 30;
// A thread's columns: if runs are few, and so that what it does once costs little beside them.
constexpr std::int64_t kLeastColumnsPerLane = 32, kAmpleColumnsPerLane = 128;

int bits_for(std::int64_t count) { return std::bit_width(static_cast<std::uint64_t>(count - 1)); }

/// The longest row for which turns take fewer instructions than sifting.
std::int64_t longest_for_turns(std::int64_t k, std::int64_t element_bytes) {
  if (k == 1) return jit::cuda::kLongestTurn;
  if (k > std::int64_t{2} * kManyRanks) return 0;
  if (element_bytes == 2) return k <= kManyRanks ? 4096 : 512;
  return k <= jit::cuda::kFewRanks ? 512 : 256;
}

jit::cuda::RankKernel kernel_for_turns(std::int64_t k) {
  if (k == 1) return jit::cuda::kTakeOne;
  return k <= jit::cuda::kFewRanks ? jit::cuda::kTakeFew : jit::cuda::kTakeMany;
}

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
  const bool one_lane = side_by_side && k <= kManyRanks;
  const bool turns = one_lane || cols <= longest_for_turns(k, binding_.element_bytes);
  // A lane that takes turns has at least a vector, and a block that sifts at least a warp.
  const int most_bits = one_lane ? 0
                        : turns  ? std::clamp(bits_for(cols) - 3, 0, 5)
                                 : std::clamp(bits_for(cols) - 1, 5, bits_for(kRankThreads));
  const std::int64_t unit = turns ? kLeastColumnsPerLane << most_bits : kMostKept;
  // Rows are cut only until there are enough runs to fill the GPU, unless k is too large to sift.
  const std::int64_t most = divide_up(cols, unit);
  const std::int64_t least =
      4 * k > kMostKept ? most : divide_up(cols, turns ? jit::cuda::kLongestTurn : kLongestRun);
  const std::int64_t enough = threads_ >> most_bits;
  const std::int64_t span = divide_up(most, std::clamp(enough / rows, least, most)) * unit;
  const std::int64_t runs = std::max(std::min(rows * most, enough), least > 1 ? rows * least : 0);

  const std::int64_t length = std::min(span, cols);
  // Lanes that take turns must also join what they have found.
  const std::int64_t ample = divide_up(length, kAmpleColumnsPerLane * (turns ? 2 : 1));
  const std::int64_t filling = divide_up(threads_, rows * divide_up(cols, span));
  // Two lanes read whole sectors, as does one that loads its row at once. A block finds its floor
  // among the best of 2k threads or more.
  const std::int64_t sharing =
      length * binding_.element_bytes > std::int64_t{16} * kRankVectors ? 2 : 1;
  const std::int64_t lanes =
      turns ? std::max({ample, filling, sharing})
            : std::max({ample, std::min(filling, length / kLeastColumnsPerLane), 2 * k,
                        std::int64_t{32}});
  return {turns ? kernel_for_turns(k) : jit::cuda::kSift, std::min(bits_for(lanes), most_bits),
          span, most == 1 ? 0 : runs * std::min(k, kMostKept)};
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
                                        .lane_bits = first.lane_bits,
                                        .capacity = 0};
  arguments.pitch = arguments.runs * std::min(k, first.span);
  arguments.capacity = std::min(std::max<std::int64_t>(4 * k, 2 << first.lane_bits), kMostKept);
  const auto launch = [&](jit::cuda::RankKernel kernel, std::int64_t threads, bool is_last) {
    const bool sifts = kernel == jit::cuda::kSift;
    const int block = sifts ? 1 << first.lane_bits : kRankThreads;
    const std::int64_t blocks = divide_up(threads, block);
    check_grid(blocks, rows);
    if (is_last) arguments.to = 0;
    KernelLaunch{module.functions[0][kernel], stream_, &arguments, block,
                 sifts ? 8 * arguments.capacity : 0}
        .run(blocks);
    std::swap(arguments.from, arguments.to);
  };
  launch(first.kernel, rows * arguments.runs << first.lane_bits, arguments.runs == 1);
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
