// Loads, stores and atomics.
#include <cstring>

#include "tests/support/stand_in/machine/locate.hpp"
#include "tests/support/stand_in/machine/ordering.hpp"

namespace rowjit::stand_in {
namespace {

template <class T>
T read_bytes(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// The whole warp is the usual case, and a plain loop over it is faster.
template <class Function>
void for_active(Mask mask, Function function) {
  if (mask != kAllLanes) return for_lanes(mask, function);
  for (int lane = 0; lane < kLanes; ++lane) function(lane);
}

template <class T>
void load(Warp& warp, const Instruction& instruction, Mask mask, Places& places) {
  // Most parameters are at the same address for all lanes.
  const bool uniform = instruction.space == Space::param && instruction.in[0] < 0;
  locate(warp, instruction, uniform ? mask & -mask : mask, instruction.out_count * sizeof(T),
         places);
  for (int i = 0; i < instruction.out_count; ++i) {
    Word* const out = &warp.registers.file[instruction.out[i]];
    const auto element = [&](int lane) {
      return read_bytes<T>(places.bytes[lane] + i * sizeof(T));
    };
    if (uniform) {
      for_active(
          mask, [&, value = element(first_lane(mask))](int lane) { write_lane(out, lane, value); });
    } else {
      for_active(mask, [&](int lane) { write_lane(out, lane, element(lane)); });
    }
  }
}

template <class T>
void store(Warp& warp, const Instruction& instruction, Mask mask, Places& places) {
  const int count = instruction.in_count - 1;
  locate(warp, instruction, mask, count * sizeof(T), places);
  for (int i = 0; i < count; ++i) {
    const Word* const in = &warp.registers[instruction.in[i + 1]];
    for_active(mask, [&](int lane) {
      const T value = read_lane<T>(in, lane);
      std::memcpy(places.bytes[lane] + i * sizeof(T), &value, sizeof value);
    });
  }
  ++warp.block->grid->progress;
}

template <class T>
void update(Warp& warp, const Instruction& instruction, Mask mask, Places& places) {
  const Word* first = &warp.registers[instruction.in[1]];
  const Word* second = &warp.registers[instruction.in[instruction.in_count - 1]];
  locate(warp, instruction, mask, sizeof(T), places);
  for_lanes(mask, [&](int lane) {
    Mode mode = instruction.mode;
    mode.ftz = has_lane(places.global, lane);  // As the manual says of atom.add.f32.
    const T old = read_bytes<T>(places.bytes[lane]);
    const auto value =
        static_cast<T>(combine(mode, old, read_lane<T>(first, lane), read_lane<T>(second, lane)));
    std::memcpy(places.bytes[lane], &value, sizeof value);
    if (value != old) ++warp.block->grid->progress;
    if (instruction.out_count != 0) write_lane(&warp.registers.file[instruction.out[0]], lane, old);
  });
}

template <class T>
void access_as(Warp& warp, const Instruction& instruction, Mask mask, Places& places) {
  if (instruction.action == Action::store) return store<T>(warp, instruction, mask, places);
  if (instruction.action == Action::atomic) return update<T>(warp, instruction, mask, places);
  if constexpr (sizeof(T) < 4) {
    if (instruction.mode.type.is_signed()) {
      return load<std::make_signed_t<T>>(warp, instruction, mask, places);
    }
  }
  load<T>(warp, instruction, mask, places);
}

}  // namespace

void access_memory(Warp& warp, const Instruction& instruction, Mask mask) {
  Places places;
  switch (instruction.mode.type.bits) {
    case 8:
      access_as<uint8_t>(warp, instruction, mask, places);
      break;
    case 16:
      access_as<uint16_t>(warp, instruction, mask, places);
      break;
    case 32:
      access_as<uint32_t>(warp, instruction, mask, places);
      break;
    default:
      access_as<uint64_t>(warp, instruction, mask, places);
  }
  if (instruction.strength <= Strength::weak) return;
  const bool reads = instruction.out_count != 0;
  warp.polled |= reads;
  if (!warp.block->fences.empty()) {
    note_strong_access(warp, mask, places, reads, instruction.action != Action::load);
  }
}

}  // namespace rowjit::stand_in
