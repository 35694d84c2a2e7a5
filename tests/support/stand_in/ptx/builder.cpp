#include "tests/support/stand_in/ptx/builder.hpp"

#include <algorithm>
#include <climits>
#include <numeric>
#include <queue>
#include <utility>

namespace rowjit::stand_in {
namespace {

/// From the first to the last instruction at which a register is live.
struct Interval {
  int first = INT_MAX;
  int last = -1;

  void include(int position) {
    first = std::min(first, position);
    last = std::max(last, position);
  }
};

struct BasicBlock {
  int first, last;
  std::vector<int> predecessors;
};

std::vector<BasicBlock> split_into_blocks(const std::vector<Instruction>& code) {
  std::vector<bool> starts(code.size() + 1);
  starts[0] = true;
  for (std::size_t i = 0; i < code.size(); ++i) {
    if (code[i].action == Action::branch) starts[i + 1] = starts[code[i].offset] = true;
  }
  std::vector<BasicBlock> blocks;
  std::vector<int> block_of(code.size());
  for (int i = 0; i < std::ssize(code); ++i) {
    if (starts[i]) blocks.push_back({i, i, {}});
    blocks.back().last = i;
    block_of[i] = static_cast<int>(blocks.size()) - 1;
  }
  for (int block = 0; block < std::ssize(blocks); ++block) {
    const Instruction& last = code[blocks[block].last];
    const bool branches = last.action == Action::branch;
    if (branches) blocks[block_of[last.offset]].predecessors.push_back(block);
    const bool leaves = (branches || last.action == Action::exit) && last.guard < 0;
    if (!leaves) blocks[block + 1].predecessors.push_back(block);
  }
  return blocks;
}

/// An interval starts at -1 if the register is live on entry.
std::vector<Interval> find_intervals(const std::vector<Instruction>& code, std::size_t registers) {
  const std::vector<BasicBlock> blocks = split_into_blocks(code);
  std::vector<Interval> intervals(registers);
  std::vector<std::vector<int>> written_in(registers), live_into(registers);
  for (int block = 0; block < std::ssize(blocks); ++block) {
    for (int i = blocks[block].first; i <= blocks[block].last; ++i) {
      const auto read = [&](Slot slot) {
        if (slot < 0) return;
        intervals[slot].include(i);
        const bool written = !written_in[slot].empty() && written_in[slot].back() == block;
        if (!written) live_into[slot].push_back(block);
      };
      read(code[i].guard);
      std::for_each_n(code[i].in.begin(), code[i].in_count, read);
      std::for_each_n(code[i].out.begin(), code[i].out_count, [&](Slot slot) {
        intervals[slot].include(i);
        if (code[i].guard < 0) written_in[slot].push_back(block);
      });
    }
  }
  // Walks back from each read until it meets a write.
  std::vector<Slot> visited(blocks.size(), -1);
  for (Slot slot = 0; slot < std::ssize(intervals); ++slot) {
    std::vector<int>& pending = live_into[slot];
    while (!pending.empty()) {
      const int block = pending.back();
      pending.pop_back();
      if (std::exchange(visited[block], slot) == slot) continue;
      intervals[slot].include(block == 0 ? -1 : blocks[block].first);
      for (const int before : blocks[block].predecessors) {
        intervals[slot].include(blocks[before].last);
        if (!std::ranges::binary_search(written_in[slot], before)) pending.push_back(before);
      }
    }
  }
  return intervals;
}

/// Linear scan. Lanes may be at different instructions, so only registers of one width, whose lanes
/// lie alike, share a slot.
std::vector<Slot> assign_slots(const std::vector<Interval>& intervals,
                               const std::vector<Width>& widths, int& words) {
  std::vector<Slot> order(intervals.size()), slots(intervals.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](Slot slot) { return intervals[slot].first; });
  using Ending = std::pair<int, Slot>;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> active;
  std::array<std::vector<Slot>, 3> free;
  const auto free_list = [&](Slot slot) -> auto& { return free[static_cast<int>(widths[slot])]; };
  for (const Slot slot : order) {
    for (; !active.empty() && active.top().first < intervals[slot].first; active.pop()) {
      free_list(active.top().second).push_back(slots[active.top().second]);
    }
    if (std::vector<Slot>& list = free_list(slot); list.empty()) {
      slots[slot] = words;
      words += widths[slot] == Width::wide ? 2 : 1;
    } else {
      slots[slot] = list.back();
      list.pop_back();
    }
    active.emplace(intervals[slot].last, slot);
  }
  return slots;
}

}  // namespace

Slot Builder::make_register(Width width) {
  widths_.push_back(width);
  return static_cast<Slot>(widths_.size()) - 1;
}

Slot Builder::constant(uint64_t value) {
  const auto [entry, fresh] =
      constant_slots_.try_emplace(value, -2 * static_cast<Slot>(constants_.size() + 1));
  if (fresh) constants_.push_back(value);
  return entry->second;
}

Slot Builder::special(Special special, int axis) {
  for (const Kernel::SpecialRegister& known : kernel_.specials) {
    if (known.special == special && known.axis == axis) return known.slot;
  }
  kernel_.specials.push_back({special, axis, make_register(Width::narrow)});
  return kernel_.specials.back().slot;
}

void Builder::finish() {
  kernel_.code.emplace_back().action = Action::exit;
  for (auto value = constants_.rbegin(); value != constants_.rend(); ++value) {
    kernel_.constants.push_back(broadcast(static_cast<uint32_t>(*value)));
    kernel_.constants.push_back(broadcast(static_cast<uint32_t>(*value >> 32)));
  }

  std::vector<Interval> intervals = find_intervals(kernel_.code, widths_.size());
  for (const Kernel::SpecialRegister& special : kernel_.specials) {
    intervals[special.slot].include(-1);
  }
  const std::vector<Slot> slots = assign_slots(intervals, widths_, kernel_.words);
  const auto rename = [&](Slot& slot) { slot = slot < 0 ? slot : slots[slot]; };
  for (Instruction& instruction : kernel_.code) {
    rename(instruction.guard);
    std::for_each_n(instruction.in.begin(), instruction.in_count, rename);
    std::for_each_n(instruction.out.begin(), instruction.out_count, rename);
  }
  for (Kernel::SpecialRegister& special : kernel_.specials) rename(special.slot);
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    if (intervals[slot].first >= 0) continue;
    kernel_.undefined.push_back(slots[slot]);
    if (widths_[slot] == Width::wide) kernel_.undefined.push_back(slots[slot] + 1);
  }
}

}  // namespace rowjit::stand_in
