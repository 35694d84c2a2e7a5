#pragma once

#include <cstdint>

namespace rowjit::cases {

/// SplitMix64. Unlike the standard distributions, it gives the same data with every toolchain.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t word = state_ += 0x9e3779b97f4a7c15;
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
    word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
    return word ^ (word >> 31);
  }

  /// In [low, high).
  double uniform(double low, double high) {
    return low +
           ((high - low) * static_cast<double>(static_cast<std::int64_t>(bits() >> 11)) * 0x1p-53);
  }

  /// In [0, count).
  std::int64_t below(std::int64_t count) {
    return static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(count));
  }

 private:
  std::uint64_t state_;
};

}  // namespace rowjit::cases
