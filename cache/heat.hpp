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
  enum class State : std::uint8_t { kCold, kJustHot, kHot };

  /// `threshold` is from 2 to kMaxThreshold.
  explicit Heat(std::uint64_t threshold) : threshold_(threshold) {}

  static constexpr std::uint64_t kMaxThreshold = (1 << 24) - 1;

  /// A key is never hot on its first visit, however much work that brings.
  State add(const Key& key, std::uint64_t work) {
    const std::uint64_t hash = key.hash(), tag = hash & ~kMaxThreshold;
    std::atomic<std::uint64_t>& slot = slots_[hash % slots_.size()];
    const std::uint64_t seen = slot.load(std::memory_order_relaxed);
    const std::uint64_t heat = seen & kMaxThreshold;
    work = std::min(work, threshold_ - 1);
    if (seen - heat != tag) {
      // The key in the slot gives way only once others have done as much work.
      slot.store(heat > work ? seen - work : tag | work, std::memory_order_relaxed);
      return State::kCold;
    }
    if (heat == threshold_) return State::kHot;
    const std::uint64_t next = std::min(heat + work, threshold_);
    slot.store(tag | next, std::memory_order_relaxed);
    return next == threshold_ ? State::kJustHot : State::kCold;
  }

  void forget(const Key& key) {
    slots_[key.hash() % slots_.size()].store(0, std::memory_order_relaxed);
  }

 private:
  std::uint64_t threshold_;
  std::array<std::atomic<std::uint64_t>, 2048> slots_ = {};
};

}  // namespace rowjit::cache
