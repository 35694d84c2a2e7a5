#include "jit/cuda/tiling.hpp"

#include <vector>

#include "base/format.hpp"
#include "jit/plan.hpp"

namespace rowjit::jit::cuda {
namespace {

constexpr int kWarp = 32, kBlockThreads = 256, kMostThreads = 512;
// A thread that holds more needs more registers, so fewer make a streamed block.
constexpr int kLightThreadBytes = 64, kHeavyThreads = 384;
constexpr std::int64_t kLongestInRegisters = 8192;
// Shared memory holds two of most rows up to this size, and two blocks cover each other's waits.
constexpr std::int64_t kSmallRowBytes = 128 << 10;

/// The inputs with a value for each element: they fill the registers.
struct Inputs {
  int count = 0;
  int width = 4;  ///< Elements of the narrowest in 16 bytes, but for single bytes.
  int bytes = 0;  ///< Of one element of each.
};

Inputs inputs_of(const ir::Interface& interface) {
  Inputs inputs;
  for (const ir::Operand& operand : interface.operands) {
    if (operand.output || operand.axes != interface.all_axes()) continue;
    ++inputs.count;
    inputs.bytes += static_cast<int>(size_of(operand.dtype));
    if (size_of(operand.dtype) == 1) continue;
    inputs.width = std::max(inputs.width, 16 / static_cast<int>(size_of(operand.dtype)));
  }
  return inputs;
}

// A thread holds up to 32 columns and 128 bytes, with registers left for values that are kept
// between sweeps. It holds half as many columns if it may have to keep sums for them.
int most_slots(const ir::Program& program, const Inputs& inputs) {
  const auto columns = static_cast<int>(std::bit_floor(128U / std::max(inputs.bytes, 1)));
  return std::clamp(columns, 8, ir::sums_rows(program) ? 16 : 32) / inputs.width;
}

void tile_along(Tiling& tiling, const ir::Program& program, const Inputs& inputs,
                std::int64_t longest) {
  tiling.slots = most_slots(program, inputs);
  const std::int64_t chunks = longest / inputs.width, needed = chunks / tiling.slots;
  if (needed > kMostThreads || longest > kLongestInRegisters) {
    tiling.streamed = true;
    // A loop needs registers too, and 32-bit elements have time for more instructions.
    tiling.slots = std::min(tiling.slots, inputs.width == 4 && inputs.count > 1 ? 2 : 4);
    if (ir::sums_rows(program)) tiling.least_batches = 1;  // Then any GPU holds a piece's sums.
    const bool is_small = longest <= kSmallRowBytes / std::max(inputs.bytes, 1);
    tiling.lanes = tiling.slots * inputs.width * inputs.bytes > kLightThreadBytes ? kHeavyThreads
                                                                                  : kMostThreads;
    if (is_small && inputs.count == 1 && !ir::sums_rows(program)) tiling.lanes = kBlockThreads;
  } else {
    // Short rows get lanes before slots, so that a warp's loads cover whole lines.
    const std::int64_t spread =
        chunks <= 8 ? chunks / 2 : std::min<std::int64_t>(chunks / 4, kWarp);
    tiling.lanes = static_cast<int>(std::max<std::int64_t>({1, needed, spread}));
  }
  tiling.head = std::min(tiling.lanes * tiling.width, 64);
}

/// Whether a reduction along the row needs another.
bool reduces_twice(const ir::Program& program) {
  std::vector<bool> follows;
  for (const ir::Node& node : program.nodes) {
    const bool reduces =
        node.form() == ir::Form::kReduction && (node.axes & program.column_axes()) != 0;
    const bool is_after =
        std::ranges::any_of(node.arguments(), [&](ir::NodeId id) -> bool { return follows[id]; });
    if (reduces && is_after) return true;
    follows.push_back(reduces || is_after);
  }
  return false;
}

void tile_across(Tiling& tiling, const ir::Program& program, const Inputs& inputs,
                 std::int64_t longest) {
  // Each row of a chunk has separate row values. Where those are few, 16-bit inputs get as many
  // bytes as f32 ones.
  const bool has_positions = program.find(ir::Opcode::kLimit) != ir::kNoNode;
  const bool few_row_values =
      program.find(ir::Type::kMoments) == ir::kNoNode && !(has_positions && reduces_twice(program));
  const int elements = inputs.count <= 1 ? 32 : inputs.count == 2 ? 16 : 8;
  tiling.slots = elements / (few_row_values ? 4 : inputs.width);
  // Eight chunks side by side are a line of the cache, and four are half of one.
  tiling.side = 8;
  const std::int64_t needed = std::max<std::int64_t>(longest / tiling.slots, 1);
  // Each row's positions take more registers than the largest blocks leave a thread.
  if (needed > (has_positions ? kBlockThreads / tiling.side : kMostThreads / 4)) {
    tiling.streamed = true;
    tiling.slots = std::min(tiling.slots, 4);
    tiling.lanes = kBlockThreads / tiling.side;
  } else {
    tiling.lanes = static_cast<int>(needed);
    tiling.side = std::min(tiling.side, kMostThreads / tiling.lanes);
  }
  tiling.head = std::min(tiling.lanes * tiling.slots, 32);
}

}  // namespace

Tiling tile_rows(const ir::Program& program, const Variant& variant, bool accumulates) {
  const Inputs inputs = inputs_of(program);
  Tiling tiling = {
      .strided = variant.layout == Layout::strided, .cols = variant.cols, .width = inputs.width};
  const std::int64_t longest = size_class(variant.layout, variant.cols.max).max;
  if (tiling.strided) {
    tile_across(tiling, program, inputs, longest);
  } else {
    tile_along(tiling, program, inputs, longest);
  }
  tiling.is_heavy = tiling.slots * tiling.width * inputs.bytes > kLightThreadBytes;
  // A block writes one row of partial sums, so there larger blocks mean less to write.
  tiling.threads = tiling.class_threads =
      std::max(tiling.lanes * tiling.side, kBlockThreads / (accumulates ? 1 : 2));
  if (tiling.streamed) return tiling;
  // Every column keeps its lane, though a shorter row needs fewer slots or warps.
  const std::int64_t cols = std::max<std::int64_t>(variant.cols.max, 1);
  if (tiling.strided || tiling.lanes <= kWarp) {
    tiling.slots = static_cast<int>(divide_up(cols, tiling.lanes * tiling.chunk_columns()));
  } else {
    const int units = tiling.group_units();
    tiling.lanes = kWarp * static_cast<int>(divide_up(cols, tiling.run_columns()));
    tiling.threads = units * tiling.lanes;
  }
  return tiling;
}

// Partial sums are few and still in the L2 cache, so what counts is to have many blocks.
Tiling tile_partials() {
  return {.strided = true,
          .streamed = true,
          .cols = {},
          .width = 1,
          .slots = 8,
          .lanes = kWarp,
          .side = 8,
          .threads = kBlockThreads,
          .class_threads = kBlockThreads};
}

std::string describe(const Tiling& tiling) {
  return formatted("{} lane{} a row, {} x {} elements {}a lane, {}; blocks of {} threads",
                   tiling.lanes, tiling.lanes == 1 ? "" : "s", tiling.slots, tiling.width,
                   tiling.strided ? "across rows " : "",
                   tiling.streamed ? "streamed" : "in registers", tiling.threads);
}

}  // namespace rowjit::jit::cuda
