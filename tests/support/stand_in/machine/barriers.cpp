// bar.sync and bar.red. As on a GPU, threads that have exited are not waited for.
#include "tests/support/stand_in/machine/ordering.hpp"
#include "tests/support/stand_in/text.hpp"

namespace rowjit::stand_in {
namespace {

constexpr uint32_t kBarriers = 16;

struct Barrier {
  const Instruction* instruction = nullptr;
  uint32_t expected_threads = 0;  // 0: the whole block.
  Mask warps = 0;
  int threads = 0;
  int votes = 0;
};

void arrive(const Warp& warp, const Instruction& instruction, Mask lanes,
            std::array<Barrier, kBarriers>& barriers, uint32_t number) {
  const int lane = first_lane(lanes);
  const uint32_t expected = warp.registers[instruction.in[1]].lane[lane];
  if (number >= kBarriers || expected % kLanes != 0) {
    fail(warp, lane, instruction, "invalid barrier number or count of threads");
  }
  Barrier& barrier = barriers[number];
  if (barrier.instruction == nullptr) barrier = {&instruction, expected};
  // With a count, warps may meet from different places; the lanes of one still may not.
  const bool must_coincide = instruction.aligned && (expected == 0 || lanes != warp.live);
  const bool elsewhere = barrier.instruction != &instruction || lanes != warp.live;
  if ((must_coincide && elsewhere) || expected != barrier.expected_threads ||
      instruction.mode.choice != barrier.instruction->mode.choice ||
      (lanes & ~lanes_equal(warp.registers[instruction.in[0]], number)) != 0) {
    fail(warp, lane, instruction, "divergent barrier: other threads wait at another one");
  }
  if (expected != 0 && std::popcount(barrier.warps) * kLanes >= static_cast<int>(expected) &&
      !has_lane(barrier.warps, warp.index)) {
    fail(warp, lane, instruction,
         join("more than the ", expected, " threads of a barrier reach it"));
  }
  barrier.warps |= Mask{1} << warp.index;
  barrier.threads += std::popcount(lanes);
  if (instruction.in_count > 2) {
    barrier.votes += std::popcount(lanes & warp.registers.predicate(instruction.in[2]));
  }
}

void leave(Warp& warp, const Barrier& barrier) {
  const auto vote = static_cast<Vote>(barrier.instruction->mode.choice);
  if (vote != Vote::none) {
    const bool truth = vote == Vote::all ? barrier.votes == barrier.threads : barrier.votes != 0;
    for_positions(warp, warp.live, [&](const Instruction& instruction, Mask lanes) {
      if (vote == Vote::count) {
        warp.registers.write(instruction.out[0], broadcast(barrier.votes), lanes);
      } else {
        warp.registers.write_predicate(instruction.out[0], truth ? kAllLanes : 0, lanes);
      }
    });
  }
  step_over(warp, warp.live);
  warp.at_barrier = 0;
}

}  // namespace

bool open_barriers(Block& block) {
  std::array<Barrier, kBarriers> barriers{};
  Mask live_warps = 0;
  for (const Warp& warp : block.warps) {
    if (warp.live == 0) continue;
    live_warps |= Mask{1} << warp.index;
    if (warp.at_barrier != warp.live) continue;
    const int first = first_lane(warp.live);
    const uint32_t number = warp.registers[instruction_at(warp, first).in[0]].lane[first];
    for_positions(warp, warp.live, [&](const Instruction& instruction, Mask lanes) {
      arrive(warp, instruction, lanes, barriers, number);
    });
  }
  bool opened = false;
  for (const Barrier& barrier : barriers) {
    const bool whole_block = barrier.warps == live_warps;
    const uint32_t arrived = std::popcount(barrier.warps) * kLanes;
    if (arrived == 0) continue;
    if (barrier.expected_threads == 0 ? !whole_block : arrived != barrier.expected_threads)
      continue;
    if (barrier.expected_threads == 0 || std::popcount(barrier.warps) == std::ssize(block.warps)) {
      order_block(block);
    } else {
      order_warps(block, barrier.warps);
    }
    for_lanes(barrier.warps, [&](int index) { leave(block.warps[index], barrier); });
    opened = true;
  }
  return opened;
}

}  // namespace rowjit::stand_in
