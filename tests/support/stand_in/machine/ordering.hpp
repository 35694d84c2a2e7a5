// Which accesses happen before which, after the memory consistency model of PTX. Two accesses to a
// byte race if one writes, neither happens before the other, and they are not both strong within
// a scope that holds both threads. So a race is found whatever order the threads ran in.
//
// Barriers order accesses, and so does a fence and a strong write followed by a strong read of that
// place and a fence. Shuffles and votes do not. The model is lenient in one way: a write to that
// place in between does not undo the order, even if it is not an atomic.
#pragma once

#include <algorithm>

#include "tests/support/stand_in/machine/locate.hpp"

namespace rowjit::stand_in {

void order_block(Block& block);
/// `warps` has a bit for each.
void order_warps(Block& block, Mask warps);
void order_lanes(Warp& warp, Mask lanes);
void order_fence(Warp& warp, Mask lanes, Strength scope);
/// Only needed in a kernel that has fences.
void note_strong_access(Warp& warp, Mask lanes, const Places& places, bool reads, bool writes);
bool ordered_by_fences(const Warp& warp, Stamp earlier, Stamp later);

/// `later` is of a lane of `warp`. For merged accesses, any meeting of the later thread is taken to
/// have included them all.
[[gnu::always_inline]] inline bool happens_before(const Warp& warp, Stamp earlier, Stamp later) {
  const Spread spread = earlier.spread();
  if (earlier.block() == later.block() && spread != Spread::grid) {
    const uint32_t time = earlier.time();
    if (time < warp.block->barrier_time || time < warp.met_warps.lane[earlier.warp()]) return true;
    if (spread == Spread::thread && earlier.thread() == later.thread()) return true;
    if (!warp.met_lanes.empty() && spread != Spread::block && earlier.warp() == warp.index &&
        time < warp.met_lanes[later.lane()].lane[earlier.lane()]) {
      return true;
    }
  }
  return !warp.block->fences.empty() && ordered_by_fences(warp, earlier, later);
}

/// Of two accesses of which one writes. Nothing may write what is read non-coherently.
[[gnu::always_inline]] inline bool races(const Warp& warp, Stamp earlier, Stamp later) {
  if (!earlier) return false;
  const Strength weaker = std::min(earlier.strength(), later.strength());
  if (weaker == Strength::non_coherent) return true;
  const bool one_block = earlier.block() == later.block() && earlier.spread() != Spread::grid;
  if (weaker >= (one_block ? Strength::block : Strength::device)) return false;
  return !happens_before(warp, earlier, later);
}

/// One stamp that stands for two accesses that do not race.
[[gnu::always_inline]] inline Stamp merge(const Warp& warp, Stamp earlier, Stamp later) {
  if (!earlier) return later;
  const Strength weaker = std::min(earlier.strength(), later.strength());
  if (weaker == Strength::non_coherent) return earlier.strength() == weaker ? earlier : later;
  if (happens_before(warp, earlier, later)) return later;
  Spread spread = earlier.warp() == later.warp() ? Spread::warp : Spread::block;
  if (earlier.block() != later.block()) spread = Spread::grid;
  return later.with(std::max(spread, earlier.spread()), weaker);
}

}  // namespace rowjit::stand_in
