#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "cache/key.hpp"

namespace rowjit::cache {

/// Counts the work done for keys that have no entry of their own yet, in a fixed amount of memory.
/// Collisions and races lose counts, which only delays an entry.
class Heat {
 public:
  enum class State : std::uint8_t { kCold, kJustHot, kHot, kHopeless };

  /// `threshold` is at least 2, and below 2^24 - 1.
  explicit Heat(std::uint64_t threshold) : threshold_(threshold) {}

  /// A key is never hot on its first visit, however much work that brings.
  State add(const Key& key, std::uint64_t work) {
    const std::uint64_t tag = key.hash() & ~kHeatBits;
    std::atomic<std::uint64_t>& slot = slot_of(key);
    const std::uint64_t seen = slot.load(std::memory_order_relaxed);
    const std::uint64_t heat = seen & kHeatBits;
    work = std::min(work, threshold_ - 1);
    if (seen - heat != tag) {
      // The key in the slot gives way only once others have done as much work.
      const bool stays = heat > work && heat != kHeatBits;
      slot.store(stays ? seen - work : tag | work, std::memory_order_relaxed);
      return State::kCold;
    }
    if (heat == kHeatBits) return State::kHopeless;
    if (heat == threshold_) return State::kHot;
    const std::uint64_t next = std::min(heat + work, threshold_);
    slot.store(tag | next, std::memory_order_relaxed);
    return next == threshold_ ? State::kJustHot : State::kCold;
  }

  void forget(const Key& key) { slot_of(key).store(0, std::memory_order_relaxed); }
  /// Notes that the key can get no entry.
  void give_up(const Key& key) {
    slot_of(key).store(key.hash() | kHeatBits, std::memory_order_relaxed);
  }

  /// Never kJustHot.
  State state(const Key& key) {
    const std::uint64_t heat =
        slot_of(key).load(std::memory_order_relaxed) ^ (key.hash() & ~kHeatBits);
    if (heat == kHeatBits) return State::kHopeless;
    return heat == threshold_ ? State::kHot : State::kCold;
  }

 private:
  // A slot has the rest of the key's hash above them. All are set if the key is hopeless.
  static constexpr std::uint64_t kHeatBits = (1 << 24) - 1;

  std::atomic<std::uint64_t>& slot_of(const Key& key) { return slots_[key.hash() % slots_.size()]; }

  std::uint64_t threshold_;
  std::array<std::atomic<std::uint64_t>, 2048> slots_ = {};
};

}  // namespace rowjit::cache
