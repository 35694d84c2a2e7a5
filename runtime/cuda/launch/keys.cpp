#include "runtime/cuda/launch/keys.hpp"

#include <utility>

#include "ir/interpret/key_hash.hpp"
#include "runtime/call/keyed_shapes.hpp"
#include "runtime/cuda/faults.hpp"
#include "runtime/cuda/launch/kernel.hpp"

namespace rowjit::runtime::cuda {
namespace {

using jit::divide_up;
using jit::cuda::KeyedArguments;
using jit::cuda::kGridThreads;
using jit::cuda::kSegmentThreads;

// A table by index must be zeroed, so it pays only up to this many slots for each key.
constexpr std::int64_t kIndexedPerKey = 3, kHashedPerKey = 2;

}  // namespace

KeyedLaunch::KeyedLaunch(const jit::cuda::Plan& plan, const Call& call, const Checked& checked,
                         const Scope& scope)
    : plan_(plan),
      group_(*plan.find<jit::GroupStage>()),
      segment_(plan.find<jit::SegmentStage>()),
      call_(call),
      scope_(scope),
      binding_(keyed::bind(call, checked)) {
  KeyedArguments unused;
  workspace_bytes_ = lay_out(0, unused);
}

std::int64_t KeyedLaunch::chunks() const {
  return group_.lists_members ? divide_up(binding_.cols, plan_.stage_code[1].tiling.width) : 0;
}

// All up to the end of the table is zeroed. The partial sums take the place of what only the
// GroupStage needs.
std::int64_t KeyedLaunch::lay_out(CUdeviceptr workspace, KeyedArguments& arguments) const {
  const std::int64_t keys = binding_.positions, chain = jit::chain_length(binding_.cols);
  const std::int64_t windows = keys > chain ? divide_up(keys, chain) : 0;
  CUdeviceptr end = workspace;
  const auto take = [&](std::int64_t bytes) {
    return std::exchange(end, end + jit::padded(bytes));
  };
  arguments.state = take(sizeof(jit::cuda::KeyedState));
  arguments.chain_arrivals = take(4 * windows * chunks());
  arguments.partials = arguments.table =
      take(4 * keys * (kHashedPerKey + (group_.bounded ? kIndexedPerKey : 0)));
  arguments.leaders = take(4 * keys);
  arguments.numbers = take(4 * keys);
  arguments.firsts = take(4 * keys);
  if (group_.lists_members && windows > 0) {
    const std::int64_t row_bytes = 4 * chunks() * plan_.stage_code[1].tiling.width;
    end =
        std::max<CUdeviceptr>(end, arguments.partials + jit::padded((2 * windows - 1) * row_bytes));
  }
  const bool sorts = group_.lists_members || group_.sorted;
  arguments.histograms = take(sorts ? 4 * jit::cuda::kDigits * jit::cuda::kMostGridBlocks : 0);
  arguments.pairs = take(sorts ? 8 * keys : 0);
  arguments.spare_pairs = take(sorts ? 8 * keys : 0);
  arguments.begins = take(group_.lists_members ? 4 * keys + 4 : 0);
  arguments.keys = take(segment_ != nullptr && segment_->indexed ? 8 * keys : 0);
  return static_cast<std::int64_t>(end - workspace);
}

bool KeyedLaunch::is_aligned() const {
  if (!binding_.has_dense_columns() || binding_.cols % plan_.stage_code[1].tiling.width != 0)
    return false;
  std::int64_t bits = 0;
  for (const ir::KeyedBinding::View& view : std::span(binding_.operands).first(binding_.size)) {
    if ((view.axes & ir::kPerColumn) == 0) continue;
    bits |= reinterpret_cast<std::intptr_t>(view.data);
    for (int axis = 0; axis < binding_.rank; ++axis) bits |= view.row_strides[axis];
  }
  return bits % 16 == 0;
}

void KeyedLaunch::run(const Module& module, CUdeviceptr workspace) const {
  const std::int64_t keys = binding_.positions;
  KeyedArguments arguments = {};
  lay_out(workspace, arguments);
  arguments.cols = binding_.cols;
  arguments.entries = binding_.entries;
  arguments.extents = binding_.extents;
  arguments.integers = group_.evaluate_integers(binding_);
  arguments.scalars = binding_.scalars;
  if (!plan_.uniforms.loads())
    plan_.uniforms.evaluate(call_.scalars, keys, binding_.cols, arguments.uniforms);
  arguments.positions = static_cast<int>(keys);
  arguments.bags = static_cast<int>(binding_.bags);
  arguments.rank = binding_.rank;
  // No group is longer than kMaxKeys, and the kernel's sums of lengths must fit an int.
  arguments.chain_bits = std::countr_zero(
      static_cast<std::uint64_t>(std::min(jit::chain_length(binding_.cols), jit::kMaxKeys / 2)));
  const std::int64_t bound = arguments.integers[group_.slot_of(group_.bound)];
  arguments.indexed =
      bound > 0 && bound <= std::min(kIndexedPerKey * keys, jit::kMaxKeys) ? bound : 0;
  arguments.hashed = kHashedPerKey * keys;
  arguments.seed = ir::hash_seed();
  if (group_.of_keys || group_.offsets >= 0 || !group_.of_scalars.empty())
    arguments.fault = fault_record(scope_);
  for (int i = 0; i < binding_.size; ++i) {
    const ir::KeyedBinding::View& view = binding_.operands[i];
    arguments.operands[i] = {reinterpret_cast<std::uintptr_t>(view.data), view.row_strides,
                             view.column_stride, fault_name(call_, parameter_of(call_, i))};
  }

  CUstream stream = scope_.stream();
  const std::int64_t multiprocessors = scope_.properties().multiprocessors;
  // Fewer blocks wait less for each other, and one alone zeroes the workspace for itself.
  const auto zeroed = static_cast<std::int64_t>((arguments.table - workspace) / 4 +
                                                arguments.indexed + arguments.hashed);
  const std::int64_t cleared = group_.cleared.empty() ? 0 : binding_.entries * binding_.cols;
  const std::int64_t key_blocks = std::clamp<std::int64_t>(
      divide_up(std::max({keys, binding_.bags, zeroed / 16, cleared / 16}), 2 * kGridThreads), 1,
      std::min<std::int64_t>(multiprocessors, jit::cuda::kMostGridBlocks));
  if (key_blocks > 1) driver().cuMemsetD32Async(workspace, 0, zeroed, stream);
  KernelLaunch{module.functions[0][0], stream, &arguments, kGridThreads}.run(key_blocks);
  if (keys == 0 || segment_ == nullptr) return;
  // Only the device knows how many groups there are, so the blocks loop over them.
  const auto launch = [&](int first_kernel, std::int64_t threads) {
    if (threads == 0) return;
    KernelLaunch{module.functions[1][first_kernel + (is_aligned() ? 0 : 1)], stream, &arguments,
                 kSegmentThreads}
        .run(std::min(divide_up(threads, kSegmentThreads), 32 * multiprocessors));
  };
  constexpr int kRows = 0, kChains = 2;
  if (!segment_->has_row_values()) return launch(kRows, keys * chunks());
  if (keys > jit::chain_length(binding_.cols)) launch(kChains, keys * chunks());
  launch(kRows, keys * plan_.stage_code[1].tiling.lanes);
}

}  // namespace rowjit::runtime::cuda
