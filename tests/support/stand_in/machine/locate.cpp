// The checks on an access: alignment, bounds, initialisation and races.
#include "tests/support/stand_in/machine/locate.hpp"

#include "tests/support/stand_in/machine/ordering.hpp"
#include "tests/support/stand_in/text.hpp"

namespace rowjit::stand_in {
namespace {

struct Target {
  const Region* region = nullptr;
  History* history = nullptr;
  uint64_t origin = 0;
  uint64_t first = 0;  // The lowest valid address.
  uint64_t count = 0;  // How many addresses from there the access fits at.
  Space space = Space::global;
};

/// One instruction of one warp.
class Access {
 public:
  Access(Warp& warp, const Instruction& instruction, uint32_t bytes)
      : warp_(warp),
        block_(*warp.block),
        grid_(*block_.grid),
        instruction_(instruction),
        bytes_(bytes) {}

  /// Checks and records the access, and gives the host's address of each lane's bytes.
  template <Action action>
  void locate(Mask mask, Places& places) {
    compute_addresses();
    const Mask misaligned =
        mask & lanes_where([&](int lane) { return (addresses_[lane] & (bytes_ - 1)) != 0; });
    if (misaligned != 0) {
      report(first_lane(misaligned), join("misaligned ", bytes_, "-byte access"),
             Fault::kMisaligned);
    }
    Target target;
    while (mask != 0) {
      const int lane = first_lane(mask);
      if (addresses_[lane] - target.first >= target.count) {
        const Space space = space_of(addresses_[lane]);
        if (space == Space::local || space == Space::param) {
          places.bytes[lane] = private_bytes(lane, space);
          mask &= mask - 1;
          continue;
        }
        target = space == Space::global ? find_global(lane) : find_shared(lane);
      }
      const Mask done = locate_in_page<action>(target, mask, places);
      if (target.space == Space::global) places.global |= done;
      mask &= ~done;
    }
    if (places.global != 0) count_traffic(places.global);
  }

 private:
  /// Does the first lane of `mask` and all that share its page, and gives those.
  template <Action action>
  Mask locate_in_page(const Target& target, Mask mask, Places& places) const {
    const uint64_t page_offset = (addresses_[first_lane(mask)] - target.origin) & -kPageBytes;
    const uint64_t page_start = target.origin + page_offset;
    const uint64_t low = std::max(page_start, target.first);
    const uint64_t span = std::min(page_start + kPageBytes, target.first + target.count) - low;
    mask &= lanes_where([&](int lane) { return addresses_[lane] - low < span; });

    HistoryPage& known = target.region->history()[page_offset / kPageBytes];
    const int access_bits = std::countr_zero(bytes_);
    target.history->make_ready(known, access_bits, action != Action::load);
    // Copies, which the compiler need not load again after each store.
    const HistoryPage page = known;
    uint8_t* const data = target.region->data() + page_offset;
    uint32_t* const written = target.region->written() + page_offset / 32;
    const uint32_t byte_bits = ~uint32_t{0} >> (32 - bytes_);
    const Stamp warp_stamp(block_.index, warp_.thread(0), block_.now, instruction_.strength);
    // Nearly always a page is only read or only written, and by accesses of one size.
    Stamp* const same = action == Action::load ? page.reads : page.writes;
    const bool is_plain = (action == Action::load ? page.writes : page.reads) == nullptr &&
                          page.granule_bits == access_bits;
    const bool overrides = warp_stamp.strength() == Strength::non_coherent;
    for_lanes(mask, [&](int lane) {
      const uint64_t offset = addresses_[lane] - page_start;
      const uint32_t bits = byte_bits << offset % 32;
      if constexpr (action == Action::store) {
        written[offset / 32] |= bits;
      } else if ((written[offset / 32] & bits) != bits) [[unlikely]] {
        report_uninitialised(lane, target.space);
      }
      const Stamp stamp = warp_stamp.for_lane(lane);
      if (is_plain && (overrides || !same[offset >> access_bits])) [[likely]] {
        same[offset >> access_bits] = stamp;
      } else {
        record<action>(page, offset, stamp, target.space);
      }
      places.bytes[lane] = data + offset;
    });
    return mask;
  }

  void compute_addresses() {
    const Word* base = &warp_.registers[instruction_.in[0]];
    const auto offset = static_cast<uint64_t>(instruction_.offset);
    if (instruction_.space <= Space::global) {
      for (int i = 0; i < kLanes; ++i) addresses_[i] = read_lane<uint64_t>(base, i) + offset;
    } else {
      const uint64_t window = window_of(instruction_.space);
      for (int i = 0; i < kLanes; ++i) {
        addresses_[i] = window + static_cast<uint32_t>(base->lane[i] + offset);
      }
    }
  }

  Space space_of(uint64_t address) const {
    if (instruction_.space != Space::generic) return instruction_.space;
    for (const Space space : {Space::shared, Space::local, Space::param}) {
      if ((address ^ window_of(space)) >> kWindowBits == 0) return space;
    }
    return Space::global;
  }

  uint8_t* private_bytes(int lane, Space space) const {
    const uint64_t offset = addresses_[lane] - window_of(space);
    const uint64_t size =
        space == Space::local ? grid_.kernel.local_bytes : grid_.kernel.parameter_bytes;
    if (offset + bytes_ > size) {
      report(lane, space == Space::local ? "local access out of bounds" : "parameter out of bounds",
             Fault::kIllegalAddress);
    }
    if (space == Space::local) return &block_.local[warp_.thread(lane) * size + offset];
    if (instruction_.action != Action::load) {
      report(lane, "write to a parameter", Fault::kIllegalAddress);
    }
    return const_cast<uint8_t*>(&grid_.launch.parameters[offset]);
  }

  Target make_target(int lane, const Region& region, uint64_t origin, Space space) const {
    const uint64_t size = region.end() - region.begin();
    const Target target{
        &region,
        space == Space::global ? &grid_.machine.global_history : &block_.shared_history,
        origin,
        origin + region.begin(),
        size < bytes_ ? 0 : size - bytes_ + 1,
        space};
    if (addresses_[lane] - target.first >= target.count) {
      report(lane,
             join(name_of(space), " access out of bounds: ", bytes_, " bytes at offset ",
                  static_cast<int64_t>(addresses_[lane] - target.first), " of ", size),
             Fault::kIllegalAddress);
    }
    return target;
  }

  Target find_global(int lane) const {
    const uint64_t address = addresses_[lane];
    const Allocation*& allocation = grid_.last_allocation;
    if (allocation == nullptr || address - allocation->address >= allocation->region.end()) {
      const AddressSpace& memory = grid_.machine.memory;
      allocation = memory.find_near(address).get();
      std::string problem;
      if (allocation == nullptr) {
        problem = memory.explain_absence(address);
      } else if (allocation->device != grid_.launch.device) {
        problem = "memory of another device";
      } else if (!allocation->usable) {
        problem = "stream-ordered memory before it is allocated or after it is freed";
      }
      if (!problem.empty()) report(lane, "access to " + problem, Fault::kIllegalAddress);
    }
    return make_target(lane, allocation->region, allocation->address, Space::global);
  }

  Target find_shared(int lane) const {
    const uint64_t number = (addresses_[lane] - window_of(Space::shared)) >> kSharedVariableBits;
    if (number - 1 >= block_.shared.size()) {
      report(lane, "shared access out of bounds of every variable", Fault::kIllegalAddress);
    }
    return make_target(lane, *block_.shared[number - 1],
                       window_of(Space::shared) + (number << kSharedVariableBits), Space::shared);
  }

  template <Action action>
  [[gnu::always_inline]] void record(const HistoryPage& page, uint64_t offset, Stamp stamp,
                                     Space space) const {
    Stamp* const reads = page.reads;
    Stamp* const writes = page.writes;
    const uint64_t end = (offset + bytes_) >> page.granule_bits;
    for (uint64_t i = offset >> page.granule_bits; i < end; ++i) {
      if (writes != nullptr && races(warp_, writes[i], stamp)) [[unlikely]] {
        report_race(writes[i], "write", stamp, space);
      }
      if constexpr (action == Action::load) {
        reads[i] = merge(warp_, reads[i], stamp);
      } else {
        if (reads != nullptr && races(warp_, reads[i], stamp)) [[unlikely]] {
          report_race(reads[i], "read", stamp, space);
        }
        const bool weak = stamp.strength() == Strength::weak;
        writes[i] = weak ? stamp : merge(warp_, writes[i], stamp);
        // What races with those reads now races with this write.
        if (weak && reads != nullptr) reads[i] = {};
      }
    }
  }

  uint64_t count_sectors(Mask lanes) const {
    uint64_t sectors[kLanes + 1];
    sectors[0] = 0;
    for (int lane = 0; lane < kLanes; ++lane) sectors[lane + 1] = addresses_[lane] / 32;
    const Mask falling = lanes_where([&](int lane) { return sectors[lane + 1] < sectors[lane]; });
    if ((lanes & (lanes + 1)) == 0 && (lanes & falling) == 0) {
      return std::popcount(lanes &
                           lanes_where([&](int i) { return sectors[i + 1] != sectors[i]; }));
    }
    uint64_t count = 0;
    for (; lanes != 0; ++count) {
      const uint64_t sector = sectors[first_lane(lanes) + 1];
      lanes &= lanes_where([&](int lane) { return sectors[lane + 1] != sector; });
    }
    return count;
  }

  Traffic traffic_of(Mask lanes) const {
    const uint64_t bytes = uint64_t{bytes_} * std::popcount(lanes), sectors = count_sectors(lanes);
    const bool loads = instruction_.action != Action::store;
    const bool stores = instruction_.action != Action::load;
    return {loads ? bytes : 0, stores ? bytes : 0, loads ? sectors : 0, stores ? sectors : 0};
  }

  void count_traffic(Mask lanes) const {
    Machine& machine = grid_.machine;
    const auto within = [&](uint64_t first, uint64_t bytes) {
      return lanes & lanes_where([&](int lane) { return addresses_[lane] - first < bytes; });
    };
    machine.traffic += traffic_of(within(machine.watched_address, machine.watched_bytes));
    if (machine.profile.empty()) return;
    LineProfile& profile = machine.profile[&instruction_ - grid_.kernel.code.data()];
    while (lanes != 0) {
      const Target target = find_global(first_lane(lanes));
      const Mask together = within(target.first, target.count);
      profile.traffic[{target.first, static_cast<int>(bytes_)}] += traffic_of(together);
      lanes &= ~together;
    }
  }

  static const char* name_of(Space space) { return space == Space::global ? "global" : "shared"; }

  [[noreturn, gnu::cold]] void report(int lane, const std::string& what,
                                      Fault::Kind kind = Fault::kOther) const {
    fail(warp_, lane, instruction_, join(what, ", at address ", Hex{addresses_[lane]}), kind);
  }

  [[noreturn, gnu::cold]] void report_uninitialised(int lane, Space space) const {
    report(lane, join("read of uninitialised ", name_of(space), " memory, or a race with ",
                      space == Space::global ? "a later write (another stream's copy or memset is "
                                               "done only once something waits for it)"
                                             : "a later write"));
  }

  [[noreturn, gnu::cold]] void report_race(Stamp earlier, const char* kind, Stamp later,
                                           Space space) const {
    const bool non_coherent = std::min(earlier.strength(), later.strength()) < Strength::weak;
    report(later.lane(),
           join(non_coherent ? "non-coherent load of memory that this launch writes: " : "",
                name_of(space), " race with a ", kind, " by thread ", earlier.thread(), " of ",
                earlier.block() == later.block() ? "this block"
                                                 : join("another block, ", earlier.block()),
                earlier.spread() == Spread::thread ? "" : ", or by others before it"));
  }

  Warp& warp_;
  Block& block_;
  Grid& grid_;
  const Instruction& instruction_;
  uint32_t bytes_;
  uint64_t addresses_[kLanes];
};

}  // namespace

void locate(Warp& warp, const Instruction& instruction, Mask mask, uint32_t bytes, Places& places) {
  Access access(warp, instruction, bytes);
  if (instruction.action == Action::load) return access.locate<Action::load>(mask, places);
  if (instruction.action == Action::store) return access.locate<Action::store>(mask, places);
  access.locate<Action::atomic>(mask, places);
}

}  // namespace rowjit::stand_in
