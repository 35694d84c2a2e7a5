#include "tests/support/stand_in/machine/ordering.hpp"

namespace rowjit::stand_in {
namespace {

uint32_t advance_clock(Block& block) {
  if (++block.now == Stamp::kTimeLimit) {
    throw Fault(Fault::kTimeout, block.grid->kernel.name + ": too many barriers to simulate");
  }
  return block.now;
}

uint64_t release_key(uint32_t block, int thread) { return uint64_t{block} << 32 | thread; }

bool has_seen(const Sightings& seen, const void* place, uint64_t tick) {
  if (!seen) return false;
  const auto found = seen->find(place);
  return found != seen->end() && found->second >= tick;
}

bool covers(const Sightings& seen, const Sightings& other) {
  return seen == other || !other || std::ranges::all_of(*other, [&](const auto& sighting) {
           return has_seen(seen, sighting.first, sighting.second);
         });
}

void add_sightings(Sightings& seen, const Sightings& more) {
  if (covers(seen, more)) return;
  if (covers(more, seen)) {
    seen = more;
    return;
  }
  auto both = *seen;
  for (const auto& [place, tick] : *more) both[place] = std::max(both[place], tick);
  seen = std::make_shared<Sightings::element_type>(std::move(both));
}

/// Threads that meet pass on what they have acquired.
template <class Includes>
void share_acquired(Block& block, Includes includes) {
  for (const int scope : {0, 1}) {
    Sightings all;
    for (int thread = 0; thread < std::ssize(block.fences); ++thread) {
      if (includes(thread)) add_sightings(all, block.fences[thread].acquired[scope]);
    }
    for (int thread = 0; thread < std::ssize(block.fences); ++thread) {
      if (includes(thread)) block.fences[thread].acquired[scope] = all;
    }
  }
}

/// Joins the vector clocks of `members`, which `clock_of` finds.
template <class ClockOf>
void join_clocks(Mask members, uint32_t now, ClockOf clock_of) {
  Word joined{};
  for_lanes(members, [&](int member) {
    const Word& clock = clock_of(member);
    for (int i = 0; i < kLanes; ++i) joined.lane[i] = std::max(joined.lane[i], clock.lane[i]);
  });
  blend(joined, broadcast(now), members);
  for_lanes(members, [&](int member) { clock_of(member) = joined; });
}

std::vector<Prefix> known_to(const Warp& warp, int lane) {
  const Block& block = *warp.block;
  std::vector<Prefix> known = {{warp.thread(lane), block.now},
                               {Prefix::kWholeBlock, block.barrier_time}};
  for (int thread = 0; thread < std::ssize(block.fences); thread += kLanes) {
    const bool has_met_lanes = thread / kLanes == warp.index && !warp.met_lanes.empty();
    const uint32_t warp_time = warp.met_warps.lane[thread / kLanes];
    if (!has_met_lanes && warp_time <= block.barrier_time) continue;
    for (int other = 0; other < kLanes; ++other) {
      const uint32_t lane_time = has_met_lanes ? warp.met_lanes[lane].lane[other] : 0;
      known.push_back({thread + other, std::max(warp_time, lane_time)});
    }
  }
  return known;
}

}  // namespace

void order_block(Block& block) {
  block.barrier_time = advance_clock(block);
  share_acquired(block, [](int) { return true; });
}

void order_warps(Block& block, Mask warps) {
  join_clocks(warps, advance_clock(block),
              [&](int index) -> Word& { return block.warps[index].met_warps; });
  share_acquired(block, [&](int thread) { return has_lane(warps, thread / kLanes); });
}

void order_lanes(Warp& warp, Mask lanes) {
  warp.met_lanes.resize(kLanes);
  join_clocks(lanes, advance_clock(*warp.block),
              [&](int lane) -> Word& { return warp.met_lanes[lane]; });
  share_acquired(*warp.block, [&](int thread) {
    return thread / kLanes == warp.index && has_lane(lanes, thread % kLanes);
  });
}

void order_fence(Warp& warp, Mask lanes, Strength scope) {
  advance_clock(*warp.block);
  for_lanes(lanes, [&](int lane) {
    FenceState& state = warp.block->fences[warp.thread(lane)];
    for (int index = 0; index < (scope == Strength::device ? 2 : 1); ++index) {
      state.fenced[index] = known_to(warp, lane);
      add_sightings(state.acquired[index], state.observed);
    }
  });
}

void note_strong_access(Warp& warp, Mask lanes, const Places& places, bool reads, bool writes) {
  Grid& grid = *warp.block->grid;
  for_lanes(lanes, [&](int lane) {
    FenceState& state = warp.block->fences[warp.thread(lane)];
    const void* const place = places.bytes[lane];
    const auto found = grid.published.find(place);
    if (reads && found != grid.published.end()) add_sightings(state.observed, found->second);
    if (!writes || state.fenced[0].empty()) return;
    ++grid.tick;
    for (const int scope : {0, 1}) {
      for (const Prefix& prefix : state.fenced[scope]) {
        grid.releases[scope][release_key(warp.block->index, prefix.thread)].push_back(
            {prefix.time, place, grid.tick});
      }
    }
    Sightings& published = grid.published[place];
    add_sightings(published, state.acquired[1]);
    add_sightings(published, std::make_shared<Sightings::element_type>(
                                 Sightings::element_type{{place, grid.tick}}));
  });
}

bool ordered_by_fences(const Warp& warp, Stamp earlier, Stamp later) {
  const bool one_block = earlier.block() == later.block();
  const int scope = one_block && earlier.spread() != Spread::grid ? 0 : 1;
  const Sightings& acquired = warp.block->fences[later.thread()].acquired[scope];
  if (!acquired) return false;
  // Of merged accesses only the last is still known, and that may need no release.
  if (one_block && (earlier.spread() == Spread::grid || earlier.thread() == later.thread())) {
    return true;
  }
  const auto& all_releases = warp.block->grid->releases[scope];
  const auto orders = [&](const Release& release) {
    return earlier.time() < release.time && has_seen(acquired, release.place, release.tick);
  };
  for (const int thread : {earlier.thread(), Prefix::kWholeBlock}) {
    const auto found = all_releases.find(release_key(earlier.block(), thread));
    if (found == all_releases.end()) continue;
    if (std::any_of(found->second.rbegin(), found->second.rend(), orders)) return true;
  }
  return false;
}

}  // namespace rowjit::stand_in
