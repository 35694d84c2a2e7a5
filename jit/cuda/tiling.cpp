#include "jit/cuda/tiling.hpp"

#include "base/format.hpp"
#include "jit/plan.hpp"

namespace rowjit::jit::cuda {
namespace {

constexpr int kWarp = 32, kBlockThreads = 256, kMostThreads = 512;
// A team needs all its blocks running at once. This many fit on 8 multiprocessors.
constexpr int kMostTeamLanes = 16 * kBlockThreads;
// Every architecture from sm_80 on gives a block this much, and the larger ones two or three.
constexpr std::int64_t kMostSharedBytes = 64 << 10;

/// The inputs with a value for each element: they fill the registers.
struct Inputs {
  int count = 0;
  int width = 4;              ///< Elements of the narrowest in 16 bytes, but for single bytes.
  bool has_odd_size = false;  ///< The chunks of one, such as a mask, cannot have 16 bytes.
};

Inputs inputs_of(const ir::Interface& interface) {
  Inputs inputs;
  for (const ir::Operand& operand : interface.operands) {
    if (operand.output || operand.axes != interface.all_axes()) continue;
    ++inputs.count;
    if (size_of(operand.dtype) == 1 || size_of(operand.dtype) == 8) {
      inputs.has_odd_size = true;
      continue;
    }
    inputs.width = std::max(inputs.width, 16 / static_cast<int>(size_of(operand.dtype)));
  }
  return inputs;
}

// A thread holds 32 elements in all: 64 to 128 bytes in flight, with registers left for values that
// are kept between sweeps and for partial sums.
int most_slots(const Inputs& inputs) {
  return (inputs.count <= 1 ? 32 : inputs.count == 2 ? 16 : 8) / inputs.width;
}

void tile_along(Tiling& tiling, const Inputs& inputs, std::int64_t longest, int arch) {
  const int slots = tiling.slots = most_slots(inputs);
  const std::int64_t chunks = longest / inputs.width, needed = chunks / slots;
  if (inputs.count == 1 && !inputs.has_odd_size && needed > kBlockThreads &&
      chunks <= kMostSharedBytes / 16) {
    tiling.storage = arch >= 80 ? Storage::kShared : Storage::kStreamed;
    tiling.lanes = kBlockThreads;
  } else if (needed > kMostTeamLanes) {
    tiling.storage = Storage::kStreamed;
    tiling.lanes = kBlockThreads;
    tiling.blocks = 0;
  } else if (needed > kMostThreads) {
    tiling.lanes = kBlockThreads;
    tiling.blocks = static_cast<int>(needed / kBlockThreads);
  } else {
    // Short rows get lanes before slots, so that a warp's loads cover whole lines.
    const std::int64_t spread =
        chunks <= 8 ? chunks / 2 : std::min<std::int64_t>(chunks / 4, kWarp);
    tiling.lanes = static_cast<int>(std::max<std::int64_t>({1, needed, spread}));
  }
  tiling.head = std::min(tiling.lanes * tiling.width, 64);
}

void tile_across(Tiling& tiling, const ir::Program& program, const Inputs& inputs,
                 std::int64_t longest) {
  // Each row of a chunk has separate row values. Where those are few, 16-bit inputs get as many
  // bytes as f32 ones.
  const bool few_row_values = program.find(ir::Type::kMoments) == ir::kNoNode;
  tiling.slots = most_slots(inputs) * (few_row_values ? inputs.width / 4 : 1);
  // Eight chunks side by side are a line of the cache, and four are half of one.
  tiling.side = 8;
  const std::int64_t needed = std::max<std::int64_t>(longest / tiling.slots, 1);
  if (needed > kMostThreads / 4) {
    tiling.storage = Storage::kStreamed;
    if (!few_row_values) tiling.slots = std::min(tiling.slots, 4);
    tiling.lanes = kBlockThreads / tiling.side;
    tiling.blocks = 0;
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
    tile_along(tiling, inputs, longest, variant.arch);
  }
  // A block writes one row of partial sums, so there larger blocks mean less to write.
  tiling.threads = std::max(tiling.lanes * tiling.side, kBlockThreads / (accumulates ? 1 : 2));
  const int slot_columns = tiling.blocks * tiling.lanes * (tiling.strided ? 1 : tiling.width);
  if (tiling.storage == Storage::kRegisters) {
    tiling.slots = std::max(1, static_cast<int>(divide_up(variant.cols.max, slot_columns)));
  } else if (tiling.storage == Storage::kShared) {
    tiling.shared_row_bytes =
        divide_up(variant.cols.max, kFillSlots * slot_columns) * kFillSlots * tiling.lanes * 16;
  }
  return tiling;
}

// Partial sums are few and still in the L2 cache, so what counts is to have many blocks.
Tiling tile_partials() {
  return {.strided = true,
          .storage = Storage::kStreamed,
          .cols = {},
          .width = 1,
          .slots = 8,
          .lanes = kWarp,
          .side = 8,
          .threads = kBlockThreads};
}

std::string describe(const Tiling& tiling) {
  constexpr std::array<std::string_view, 3> kStorage = {"in registers", "in shared memory",
                                                        "read again in each sweep"};
  std::string team;
  if (tiling.blocks != 1) {
    team = formatted(" in each of {}{} blocks", tiling.blocks == 0 ? "up to " : "",
                     tiling.most_blocks());
  }
  return formatted("{} lane{} a row{}, {} x {} elements {}a lane, {}; blocks of {} threads",
                   tiling.lanes, tiling.lanes == 1 ? "" : "s", team, tiling.slots, tiling.width,
                   tiling.strided ? "across rows " : "",
                   kStorage[static_cast<std::size_t>(tiling.storage)], tiling.threads);
}

}  // namespace rowjit::jit::cuda
