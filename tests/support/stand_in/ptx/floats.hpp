// What all floating-point instructions have in common.
#pragma once

#include <algorithm>
#include <bit>
#include <type_traits>

#include "tests/support/stand_in/ptx/program.hpp"

namespace rowjit::stand_in {

constexpr uint32_t kSignBit = 0x80000000;
constexpr uint32_t kCanonicalNan = 0x7fffffff;
constexpr uint32_t kInfinityBits = 0x7f800000;
constexpr uint32_t kLeastNormalBits = 0x00800000;

/// .ftz: a subnormal f32 becomes a zero of its sign.
inline float flush(float value, Mode mode) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t least = mode.ftz ? kLeastNormalBits : 0;
  return std::bit_cast<float>((bits & ~kSignBit) < least ? bits & kSignBit : bits);
}
inline double flush(double value, Mode /*mode*/) { return value; }

/// An f32 result keeps no payload or sign of a NaN; an f64 one does.
inline float settle(float value, Mode mode) {
  const auto bits = std::bit_cast<uint32_t>(flush(value, mode));
  return std::bit_cast<float>((bits & ~kSignBit) > kInfinityBits ? kCanonicalNan : bits);
}
inline double settle(double value, Mode /*mode*/) { return value; }

/// .sat: into [0, 1], and NaN to +0.
template <class T>
T saturate(T value) {
  const T positive = value > 0 ? value : 0;
  return positive < 1 ? positive : 1;
}

// Between the bits of 16-bit numbers and those of f32.

inline uint32_t widen_f16(uint32_t half) {
  const uint32_t magnitude = half & 0x7fff;
  const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
  uint32_t bits = (magnitude << 13) + 0x38000000;
  bits = magnitude < 0x400 ? std::bit_cast<uint32_t>(subnormal) : bits;
  bits = magnitude == 0x7c00 ? kInfinityBits : bits;
  return magnitude > 0x7c00 ? kCanonicalNan : bits | (half & 0x8000) << 16;
}

inline uint32_t nearest_f16(uint32_t bits) {
  const uint32_t magnitude = bits & ~kSignBit;
  // The last place of 0.5f is that of a subnormal f16, so this addition does the rounding.
  const auto subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F);
  uint32_t half = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
  half = magnitude < 0x38800000 ? subnormal - 0x3f000000 : std::min(half, 0x7c00U);
  return magnitude > kInfinityBits ? 0x7fff : half | (bits >> 16 & 0x8000);
}

inline uint32_t nearest_bf16(uint32_t bits) {
  return (bits & ~kSignBit) > kInfinityBits ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace rowjit::stand_in
