// The scheduler. Each lane has its own position; those of a warp at the lowest one advance
// together, which makes them converge again after a branch. A warp runs until it waits or spins.
// The resident blocks take turns, and the next block starts in the place of one that has ended.
// The middle block is the first, so that none can count on those before it, or on those after.
#include "tests/support/stand_in/machine/machine.hpp"

#include <algorithm>
#include <cfenv>
#include <span>
#include <utility>

#include "tests/support/stand_in/machine/ordering.hpp"
#include "tests/support/stand_in/text.hpp"

namespace rowjit::stand_in {
namespace {

constexpr uint32_t kPoison = 0x7ffdead1;  // A NaN as f32, and twice over as f64.
constexpr uint32_t kNowhere = ~uint32_t{0};
/// More than one, so that a block that need not wait gets ahead of the others.
constexpr uint32_t kPollsPerTurn = 4;
constexpr int kIdleRoundLimit = 2500;
constexpr uint32_t kLoopLimit = 1 << 24;

/// The calling thread may have any rounding mode, traps or flushing of subnormals.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

uint32_t coordinate(uint32_t index, const Extent& extent, int axis) {
  for (int i = 0; i < axis; ++i) index /= extent[i];
  return index % extent[axis];
}

Word special_value(const Warp& warp, Special special, int axis) {
  const Launch& launch = warp.block->grid->launch;
  const auto each = [](auto function) {
    Word word;
    for (int lane = 0; lane < kLanes; ++lane) word.lane[lane] = function(lane);
    return word;
  };
  switch (special) {
    case Special::thread:
      if (axis == 0 && launch.block[0] == volume(launch.block)) {
        return each([&](int lane) { return warp.thread(lane); });
      }
      return each([&](int lane) { return coordinate(warp.thread(lane), launch.block, axis); });
    case Special::block_size:
      return broadcast(launch.block[axis]);
    case Special::block:
      return broadcast(coordinate(warp.block->index, launch.grid, axis));
    case Special::grid_size:
      return broadcast(launch.grid[axis]);
    case Special::lane:
      return each([](int lane) { return lane; });
    case Special::warp:
      return broadcast(warp.index);
    case Special::lanes_equal:
      return kLaneBit;
    case Special::lanes_below:
      return each([](int lane) { return (Mask{1} << lane) - 1; });
    case Special::lanes_up_to:
      return each([](int lane) { return (Mask{2} << lane) - 1; });
    case Special::lanes_above:
      return each([](int lane) { return -(Mask{2} << lane); });
    case Special::lanes_from:
      return each([](int lane) { return -(Mask{1} << lane); });
    case Special::dynamic_shared_bytes:
      break;
  }
  return broadcast(launch.dynamic_shared_bytes);
}

/// Once for a launch.
void furnish(Block& block, Grid& grid) {
  const Kernel& kernel = grid.kernel;
  block.grid = &grid;
  block.warps.resize((volume(grid.launch.block) + kLanes - 1) / kLanes);
  // One more, since a handler may take the address of slot 0 without using it.
  const std::size_t words = block.warps.size() * kernel.words + 1;
  if (block.register_files.size() < words) block.register_files.resize(words);
  block.shared.clear();
  for (const Kernel::SharedVariable& variable : kernel.shared) {
    const uint32_t bytes = variable.dynamic ? grid.launch.dynamic_shared_bytes : variable.bytes;
    block.shared.push_back(
        std::make_unique<Region>(variable.alignment, variable.alignment + bytes));
  }
}

void start(Block& block, uint32_t index) {
  const Kernel& kernel = block.grid->kernel;
  const uint64_t threads = volume(block.grid->launch.block);
  block.index = index;
  block.now = block.barrier_time = 1;
  block.shared_history.forget();
  for (const auto& region : block.shared) region->forget_contents();
  block.local.assign(threads * kernel.local_bytes, 0xff);
  block.fences.assign(kernel.has_fences ? threads : 0, {});
  for (int i = 0; i < std::ssize(block.warps); ++i) {
    Warp& warp = block.warps[i];
    warp = {};
    warp.registers = {&block.register_files[static_cast<std::size_t>(i) * kernel.words],
                      kernel.constants.data() + kernel.constants.size()};
    warp.block = &block;
    warp.index = i;
    warp.live = kAllLanes >> (kLanes - std::min<uint64_t>(threads - warp.thread(0), kLanes));
    for (const Slot slot : kernel.undefined) warp.registers.file[slot] = broadcast(kPoison);
    for (const auto& [special, axis, slot] : kernel.specials) {
      warp.registers.file[slot] = special_value(warp, special, axis);
    }
  }
}

/// Says whether lanes that branch back should let others run first.
bool should_yield(Warp& warp, const Instruction& instruction, Mask mask) {
  if (++warp.loops == kLoopLimit) {
    fail(warp, first_lane(mask), instruction, "a loop does not end", Fault::kTimeout);
  }
  return std::exchange(warp.polled, false) && ++warp.polling_loops % kPollsPerTurn == 0;
}

/// Runs `group` from `position` until all of it has stopped, or has caught up with other lanes at
/// `rejoin`.
void advance(Warp& warp, Mask group, uint32_t position, uint32_t rejoin) {
  Grid& grid = *warp.block->grid;
  const Instruction* const code = grid.kernel.code.data();
  const Registers registers = warp.registers;
  const auto park = [&](Mask lanes, uint32_t where) {
    blend(warp.position, broadcast(where), lanes);
    group &= ~lanes;
  };
  LineProfile* const profile = grid.machine.profile.empty() ? nullptr : grid.machine.profile.data();
  int64_t steps = 0;
  for (; group != 0 && position < rejoin; ++steps) {
    if (profile != nullptr) ++profile[position].runs;
    const Instruction& instruction = code[position++];
    Mask mask = group;
    if (instruction.guard >= 0) {
      mask &= registers.predicate(instruction.guard) ^ (instruction.guard_negated ? kAllLanes : 0);
      if (mask == 0) continue;
    }
    if (instruction.action == Action::compute) [[likely]] {
      instruction.run(registers, instruction, mask);
    } else if (instruction.action <= Action::atomic) {
      access_memory(warp, instruction, mask);
    } else if (instruction.action == Action::branch) {
      const auto target = static_cast<uint32_t>(instruction.offset);
      if (target < position && should_yield(warp, instruction, mask)) {
        warp.yielded |= mask;
        park(mask, target);
      } else if (mask == group) {
        position = target;
      } else {
        park(mask, target);
        rejoin = std::min(rejoin, target);
      }
    } else if (instruction.action == Action::collective) {
      if (const Mask waiting = mask & ~run_collective(warp, instruction, mask); waiting != 0) {
        warp.at_collective |= waiting;
        park(waiting, position - 1);
      }
    } else if (instruction.action == Action::barrier) {
      warp.at_barrier |= mask;
      park(mask, position - 1);
    } else if (instruction.action == Action::fence) {
      order_fence(warp, mask, instruction.strength);
    } else if (instruction.action == Action::exit) {
      warp.live &= ~mask;
      group &= ~mask;
      ++grid.progress;
    } else {
      fail(warp, first_lane(mask), instruction, "trap");
    }
  }
  park(group, position);
  grid.machine.warp_instructions += steps;
}

uint32_t lowest_position(const Warp& warp, Mask lanes) {
  uint32_t lowest = kNowhere;
  for (int lane = 0; lane < kLanes; ++lane) {
    lowest = std::min(lowest, warp.position.lane[lane] | -uint32_t{!has_lane(lanes, lane)});
  }
  return lowest;
}

void run_warp(Warp& warp) {
  do {
    while (const Mask ready = warp.live & ~(warp.at_barrier | warp.at_collective | warp.yielded)) {
      const uint32_t position = lowest_position(warp, ready);
      const Mask group = ready & lanes_equal(warp.position, position);
      advance(warp, group, position,
              group == ready ? kNowhere : lowest_position(warp, ready & ~group));
    }
  } while (warp.at_collective != 0 && run_waiting_collectives(warp));
}

/// Runs a block until it has finished, or only spins, and gives a warp that does.
const Warp* take_turn(Block& block) {
  const std::size_t count = block.warps.size();
  for (Warp& warp : block.warps) warp.yielded = 0;
  do {
    for (std::size_t i = 0; i < count; ++i) {
      run_warp(block.warps[block.grid->reverse ? count - 1 - i : i]);
    }
  } while (open_barriers(block));
  for (const Warp& warp : block.warps) {
    if (warp.yielded != 0) return &warp;
  }
  for (const Warp& warp : block.warps) {
    if (warp.live == 0) continue;
    const int lane = first_lane(warp.at_collective != 0 ? warp.at_collective : warp.live);
    fail(warp, lane, instruction_at(warp, lane),
         warp.at_collective != 0
             ? "deadlock: a lane in the member mask never arrives with the same mask"
             : "deadlock: a barrier waits for threads that never arrive");
  }
  return nullptr;
}

void run_grid(Grid& grid, std::span<Block> resident) {
  const uint64_t count = volume(grid.launch.grid);
  uint64_t started = 0;
  const auto start_next = [&](Block& block) {
    const uint64_t index = (count / 2 + started++) % count;
    start(block, static_cast<uint32_t>(grid.reverse ? count - 1 - index : index));
  };
  for (Block& block : resident) start_next(block);
  for (int idle_rounds = 0;;) {
    const uint64_t progress = grid.progress;
    const Warp* spinning = nullptr;
    for (Block& block : resident) {
      const Warp* warp = take_turn(block);
      for (; warp == nullptr && started < count; warp = take_turn(block)) start_next(block);
      if (warp != nullptr) spinning = warp;
    }
    if (spinning == nullptr) return;
    idle_rounds = grid.progress == progress ? idle_rounds + 1 : 0;
    if (idle_rounds < kIdleRoundLimit) continue;
    const int lane = first_lane(spinning->yielded);
    fail(*spinning, lane, instruction_at(*spinning, lane),
         started < count ? "deadlock: it spins, perhaps on a block that has no room to start"
                         : "deadlock: it spins on memory that no thread will change",
         Fault::kTimeout);
  }
}

std::string text_of_line(const std::string& text, int line) {
  std::istringstream lines(text);
  std::string found;
  for (int i = 0; i < line; ++i) std::getline(lines, found);
  std::istringstream words(found);
  std::string joined;
  for (std::string word; words >> word;) joined += (joined.empty() ? "" : " ") + word;
  return joined;
}

}  // namespace

void fail(const Warp& warp, int lane, const Instruction& instruction, const std::string& what,
          Fault::Kind kind) {
  const Kernel& kernel = warp.block->grid->kernel;
  const int source_line = instruction.source_line;
  throw Fault(
      kind,
      join("kernel ", kernel.name, ", block ", warp.block->index, ", thread ", warp.thread(lane),
           ": ", what, " (", source_line == 0 ? "" : join("source line ", source_line, ", "),
           "PTX line ", instruction.line, ": ", text_of_line(*kernel.text, instruction.line), ")"));
}

Machine::Machine() = default;
Machine::~Machine() = default;

void Machine::run(const Kernel& kernel, const Launch& launch, const Config& config) {
  const uint64_t count = volume(launch.grid);
  if (count > Stamp::kBlockLimit) {
    throw Fault(Fault::kTimeout,
                join(kernel.name, ": ", count, " blocks are too many to simulate"));
  }
  const DefaultFloatMode float_mode;
  Grid grid{*this, kernel, launch, config.reverse != 0};
  global_history.forget();
  const std::size_t resident_count = std::clamp<uint64_t>(config.resident_blocks, 1, count);
  if (blocks.size() < resident_count) blocks.resize(resident_count);
  const std::span<Block> resident(blocks.data(), resident_count);
  for (Block& block : resident) furnish(block, grid);
  run_grid(grid, resident);
}

}  // namespace rowjit::stand_in
