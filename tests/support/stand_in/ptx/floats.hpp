// What all floating-point instructions have in common.
#pragma once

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

}  // namespace rowjit::stand_in
