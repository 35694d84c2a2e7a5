// The state of a launch while it runs.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "tests/support/stand_in/machine/machine.hpp"

namespace rowjit::stand_in {

/// Indexed by scope: within the block, and within the device.
template <class T>
using PerScope = std::array<T, 2>;

/// The accesses of a thread, or of a whole block, before a time by the clock of that block.
struct Prefix {
  static constexpr int kWholeBlock = 1024;
  int thread;
  uint32_t time;
};

/// For some places in memory, the last write that has been seen there. Ticks count the writes of
/// the launch that release anything. Threads share one until they see more; null is empty.
using Sightings = std::shared_ptr<const std::map<const void*, uint64_t>>;

/// One thread's part in synchronization through fences.
struct FenceState {
  PerScope<std::vector<Prefix>> fenced;  ///< What its strong writes release.
  Sightings observed;                    ///< By its strong reads.
  PerScope<Sightings> acquired;          ///< It sees what those writes released.
};

struct Release {
  uint32_t time;
  const void* place;
  uint64_t tick;
};

struct Grid {
  Machine& machine;
  const Kernel& kernel;
  const Launch& launch;
  bool reverse;
  /// Counts exits and changes to memory, without which a thread that spins will spin for ever.
  uint64_t progress = 0;
  uint64_t tick = 0;
  PerScope<std::unordered_map<uint64_t, std::vector<Release>>> releases{};
  std::unordered_map<const void*, Sightings> published{};  ///< What a strong read there observes.
  const Allocation* last_allocation = nullptr;
};

struct Warp {
  Word position;  ///< The next instruction of each lane that is not running.
  /// For each warp of the block, the time before which a barrier of some warps orders its accesses.
  Word met_warps;
  /// The same for each pair of lanes and bar.warp.sync. Empty until there has been one.
  std::vector<Word> met_lanes;
  Registers registers;
  Block* block;
  int index;
  Mask live;
  Mask at_barrier;
  Mask at_collective;
  Mask yielded;
  bool polled;  ///< It has made a strong read since it last branched back.
  uint32_t polling_loops;
  uint32_t loops;

  int thread(int lane) const { return index * kLanes + lane; }
};

struct Block {
  Grid* grid;
  uint32_t index;
  uint32_t now;
  uint32_t barrier_time;
  std::vector<Warp> warps;
  std::vector<Word> register_files;
  std::vector<std::unique_ptr<Region>> shared;
  History shared_history;
  std::vector<uint8_t> local;
  std::vector<FenceState> fences;  ///< Empty if the kernel has none.
};

inline const Instruction& instruction_at(const Warp& warp, int lane) {
  return warp.block->grid->kernel.code[warp.position.lane[lane]];
}

/// Calls `function` with each instruction at which some of `lanes` wait, and with those lanes.
template <class Function>
void for_positions(const Warp& warp, Mask lanes, Function function) {
  while (lanes != 0) {
    const int lane = first_lane(lanes);
    const Mask together = lanes & lanes_equal(warp.position, warp.position.lane[lane]);
    function(instruction_at(warp, lane), together);
    lanes &= ~together;
  }
}

inline void step_over(Warp& warp, Mask lanes) {
  for (int lane = 0; lane < kLanes; ++lane) warp.position.lane[lane] += has_lane(lanes, lane);
}

[[noreturn]] void fail(const Warp& warp, int lane, const Instruction& instruction,
                       const std::string& what, Fault::Kind kind = Fault::kOther);

/// A load, a store or an atomic.
void access_memory(Warp& warp, const Instruction& instruction, Mask mask);
/// What an atomic or a reduction makes of `old`. Only cas uses `second`.
uint64_t combine(Mode mode, uint64_t old, uint64_t first, uint64_t second);

/// Runs the collective for those of `mask` whose members are all among them, and gives those.
Mask run_collective(Warp& warp, const Instruction& instruction, Mask mask);
/// The same for lanes that have been left to wait, perhaps at different instructions.
bool run_waiting_collectives(Warp& warp);
/// Lets the threads go on from each barrier that all have reached, and says if there was one.
bool open_barriers(Block& block);

}  // namespace rowjit::stand_in
