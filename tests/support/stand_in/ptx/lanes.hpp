// The registers of a warp, laid out so that a loop over its lanes vectorizes.
#pragma once

#include <bit>
#include <cstdint>

namespace rowjit::stand_in {

using std::int16_t, std::int32_t, std::int64_t;
using std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;

constexpr int kLanes = 32;
using Mask = uint32_t;  ///< One bit for each lane.
constexpr Mask kAllLanes = ~Mask{0};

/// A register of up to 32 bits. One of 64 bits is two Words, the low halves first. A predicate is a
/// Mask in lane[0].
struct alignas(64) Word {
  uint32_t lane[kLanes];
};

/// A table, since not every vector unit can shift each lane by its own count.
inline constexpr Word kLaneBit = [] {
  Word bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits.lane[lane] = Mask{1} << lane;
  return bits;
}();

/// The mask must not be empty.
inline int first_lane(Mask mask) { return __builtin_ctz(mask); }
inline bool has_lane(Mask mask, int lane) { return (mask & kLaneBit.lane[lane]) != 0; }

template <class Function>
[[gnu::always_inline]] inline void for_lanes(Mask mask, Function function) {
  for (; mask != 0; mask &= mask - 1) function(first_lane(mask));
}

template <class Test>
[[gnu::always_inline]] inline Mask lanes_where(Test test) {
  Mask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= kLaneBit.lane[lane] & -Mask{test(lane)};
  return mask;
}

inline Mask lanes_equal(const Word& word, uint32_t value) {
  return lanes_where([&](int lane) { return word.lane[lane] == value; });
}

inline Word broadcast(uint32_t value) {
  Word word;
  for (uint32_t& lane : word.lane) lane = value;
  return word;
}

[[gnu::always_inline]] inline void blend(Word& to, const Word& from, Mask mask) {
  if (mask == kAllLanes) {
    for (int lane = 0; lane < kLanes; ++lane) to.lane[lane] = from.lane[lane];
    return;
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t taken = -uint32_t{has_lane(mask, lane)};
    to.lane[lane] = (from.lane[lane] & taken) | (to.lane[lane] & ~taken);
  }
}

/// The index of a Word. Constants, which all warps share, have negative ones.
using Slot = int32_t;

struct Registers {
  Word* file = nullptr;
  const Word* constants_end = nullptr;

  const Word& operator[](Slot slot) const { return (slot < 0 ? constants_end : file)[slot]; }
  Mask predicate(Slot slot) const { return (*this)[slot].lane[0]; }

  void write(Slot slot, const Word& value, Mask mask) const { blend(file[slot], value, mask); }
  void write_predicate(Slot slot, Mask value, Mask mask) const {
    Mask& bits = file[slot].lane[0];
    bits = (bits & ~mask) | (value & mask);
  }
};

template <class T>
[[gnu::always_inline]] inline T read_lane(const Word* words, int lane) {
  if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(uint64_t{words[1].lane[lane]} << 32 | words[0].lane[lane]);
  } else if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>(words->lane[lane]);
  } else {
    return static_cast<T>(words->lane[lane]);
  }
}

template <class T>
[[gnu::always_inline]] inline void write_lane(Word* words, int lane, T value) {
  if constexpr (sizeof(T) == 8) {
    const auto bits = std::bit_cast<uint64_t>(value);
    words[0].lane[lane] = static_cast<uint32_t>(bits);
    words[1].lane[lane] = static_cast<uint32_t>(bits >> 32);
  } else if constexpr (sizeof(T) == 4) {
    words->lane[lane] = std::bit_cast<uint32_t>(value);
  } else {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): ld.s8 extends the sign
    words->lane[lane] = static_cast<uint32_t>(value);
  }
}

}  // namespace rowjit::stand_in
