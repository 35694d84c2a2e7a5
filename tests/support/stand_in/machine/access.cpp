// Loads, stores and atomics, each checked lane by lane.
#include <cstring>

#include "tests/support/stand_in/machine/ordering.hpp"
#include "tests/support/stand_in/text.hpp"

namespace rowjit::stand_in {
namespace {

/// The region in which the previous lane's address lay, as the next one's most likely does too.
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

  /// Calls `transfer` with each lane and the host's address of its bytes.
  template <Action action, class Transfer>
  void run(Mask mask, Transfer transfer) {
    compute_addresses();
    const uint32_t bytes = bytes_;
    const int access_bits = std::countr_zero(bytes);
    const uint32_t byte_bits = ~uint32_t{0} >> (32 - bytes);
    const Stamp stamp(block_.index, warp_.thread(0), block_.now, instruction_.strength);
    const Mask misaligned =
        mask & lanes_where([&](int lane) { return (addresses_[lane] & (bytes - 1)) != 0; });
    if (misaligned != 0) {
      report(first_lane(misaligned), join("misaligned ", bytes, "-byte access"),
             Fault::kMisaligned);
    }
    Target target;
    Mask global = 0;
    for_lanes(mask, [&](int lane) {
      const uint64_t address = addresses_[lane];
      if (address - target.first >= target.count) [[unlikely]] {
        const Space space = space_of(address);
        if (space == Space::local || space == Space::param) {
          return transfer(lane, private_bytes(lane, space), space);
        }
        target = space == Space::global ? find_global(lane) : find_shared(lane);
      }
      const uint64_t offset = address - target.origin;
      uint32_t& written = target.region->written()[offset / 32];
      const uint32_t bits = byte_bits << offset % 32;
      if (action != Action::store && (written & bits) != bits) [[unlikely]] {
        report_uninitialised(lane, target.space);
      }
      if (action == Action::store) written |= bits;
      HistoryPage& page = target.region->history()[offset / kPageBytes];
      if (!target.history->is_ready(page, access_bits, action != Action::load)) [[unlikely]] {
        target.history->make_ready(page, access_bits, action != Action::load);
      }
      record<action>(page, offset % kPageBytes, stamp.for_lane(lane), target.space);
      global |= Mask{target.space == Space::global} << lane;
      transfer(lane, target.region->data() + offset, target.space);
    });
    if (global != 0) count_traffic(global);
  }

 private:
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

  void count_traffic(Mask lanes) const {
    Machine& machine = grid_.machine;
    lanes &= lanes_where([&](int lane) {
      return addresses_[lane] - machine.watched_address < machine.watched_bytes;
    });
    // Addresses mostly rise from lane to lane, and then there is nothing to search.
    uint64_t sectors[kLanes];
    uint64_t count = 0;
    uint64_t highest = 0;
    for_lanes(lanes, [&](int lane) {
      const uint64_t sector = addresses_[lane] / 32;
      if (sector < highest && std::find(sectors, sectors + count, sector) != sectors + count)
        return;
      sectors[count] = sector;
      count += sector != highest ? 1 : 0;
      highest = std::max(highest, sector);
    });
    const uint64_t bytes = uint64_t{bytes_} * std::popcount(lanes);
    if (instruction_.action != Action::store) {
      machine.traffic.load_bytes += bytes;
      machine.traffic.load_sectors += count;
    }
    if (instruction_.action != Action::load) {
      machine.traffic.store_bytes += bytes;
      machine.traffic.store_sectors += count;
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

template <class T>
T read_bytes(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
void load(Warp& warp, const Instruction& instruction, Mask mask) {
  const int count = instruction.out_count;
  Word* out[4];
  for (int i = 0; i < count; ++i) out[i] = &warp.registers.file[instruction.out[i]];
  Access access(warp, instruction, count * sizeof(T));
  // Most parameters are at the same address for all lanes.
  const bool uniform = instruction.space == Space::param && instruction.in[0] < 0;
  access.run<Action::load>(uniform ? mask & -mask : mask,
                           [&](int lane, const uint8_t* bytes, Space) {
                             for (int i = 0; i < count; ++i)
                               write_lane(out[i], lane, read_bytes<T>(bytes + i * sizeof(T)));
                           });
  for (int i = 0; uniform && i < count; ++i) {
    for (Word* word = out[i]; word < out[i] + (sizeof(T) == 8 ? 2 : 1); ++word) {
      blend(*word, broadcast(word->lane[first_lane(mask)]), mask);
    }
  }
}

template <class T>
void store(Warp& warp, const Instruction& instruction, Mask mask) {
  const int count = instruction.in_count - 1;
  const Word* in[4];
  for (int i = 0; i < count; ++i) in[i] = &warp.registers[instruction.in[i + 1]];
  Access(warp, instruction, count * sizeof(T))
      .run<Action::store>(mask, [&](int lane, uint8_t* bytes, Space) {
        for (int i = 0; i < count; ++i) {
          const T value = read_lane<T>(in[i], lane);
          std::memcpy(bytes + i * sizeof(T), &value, sizeof value);
        }
      });
  ++warp.block->grid->progress;
}

template <class T>
void update(Warp& warp, const Instruction& instruction, Mask mask) {
  const Word* first = &warp.registers[instruction.in[1]];
  const Word* second = &warp.registers[instruction.in[instruction.in_count - 1]];
  Access(warp, instruction, sizeof(T))
      .run<Action::atomic>(mask, [&](int lane, uint8_t* bytes, Space space) {
        Mode mode = instruction.mode;
        mode.ftz = space == Space::global;  // As the manual says of atom.add.f32.
        const T old = read_bytes<T>(bytes);
        const auto value = static_cast<T>(
            combine(mode, old, read_lane<T>(first, lane), read_lane<T>(second, lane)));
        std::memcpy(bytes, &value, sizeof value);
        if (value != old) ++warp.block->grid->progress;
        if (instruction.out_count != 0)
          write_lane(&warp.registers.file[instruction.out[0]], lane, old);
      });
}

template <class T>
void access_as(Warp& warp, const Instruction& instruction, Mask mask) {
  if (instruction.action == Action::store) return store<T>(warp, instruction, mask);
  if (instruction.action == Action::atomic) return update<T>(warp, instruction, mask);
  if constexpr (sizeof(T) < 4) {
    if (instruction.mode.type.is_signed()) {
      return load<std::make_signed_t<T>>(warp, instruction, mask);
    }
  }
  load<T>(warp, instruction, mask);
}

}  // namespace

void access_memory(Warp& warp, const Instruction& instruction, Mask mask) {
  switch (instruction.mode.type.bits) {
    case 8:
      access_as<uint8_t>(warp, instruction, mask);
      break;
    case 16:
      access_as<uint16_t>(warp, instruction, mask);
      break;
    case 32:
      access_as<uint32_t>(warp, instruction, mask);
      break;
    default:
      access_as<uint64_t>(warp, instruction, mask);
  }
  if (instruction.strength <= Strength::weak) return;
  const bool reads = instruction.out_count != 0;
  warp.polled |= reads;
  if (!warp.block->fences.empty()) {
    note_strong_access(warp, mask, reads, instruction.action != Action::load);
  }
}

}  // namespace rowjit::stand_in
