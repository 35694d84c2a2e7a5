// A thread-safe LRU of values that it does not look into, bounded in entries and in bytes.
//
// Each thread has a lane, with its own lock, clock and references to the entries that it has used.
// So a hit writes to no cache line that another thread uses, even for the same key.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "cache/key.hpp"
#include "cache/locks.hpp"

namespace rowjit::cache {

class Lru {
 public:
  /// An evicted value lives on until its last holder lets go.
  using Value = std::shared_ptr<const void>;

  struct Made {
    Value value;  ///< If it is null, it is not kept.
    std::size_t bytes = 0;
  };

  struct Counts {
    std::uint64_t hits = 0, misses = 0, evictions = 0, entries = 0, bytes = 0;
  };

  /// `on_eviction` is called with no lock held.
  Lru(std::size_t max_entries, std::size_t max_bytes,
      std::function<void(const Value&)> on_eviction = {});
  Lru(const Lru&) = delete;
  Lru& operator=(const Lru&) = delete;
  ~Lru();

  /// Null if it is not there, which does not count as a miss. Only a thread's first hit on a key
  /// allocates, or takes a shared lock.
  Value find(const Key& key);
  /// The same, but it counts as no use.
  [[nodiscard]] Value peek(const Key& key) const;

  /// Threads that miss on one key share one call of `make`, and its exception if it throws. They
  /// block no other key.
  Value find_or_make(const Key& key, const std::function<Made()>& make);

  [[nodiscard]] Counts counts() const;

 private:
  struct Hash {
    std::size_t operator()(const Key& key) const noexcept { return key.hash(); }
  };
  template <class Item>
  using ByKey = std::unordered_map<Key, Item, Hash>;

  struct Lane;
  /// A lane's hold on an entry. What a hit hands out counts references to this.
  struct alignas(64) Use {
    Value value;
    Lane* lane = nullptr;
    std::atomic<std::uint64_t> stamp = 0;
  };
  struct alignas(64) Lane {
    SpinLock lock;
    ByKey<std::shared_ptr<Use>> uses;
    /// Written only under the lock.
    std::atomic<std::uint64_t> clock = 0, hits = 0;
  };
  struct Entry {
    Made made;
    std::vector<std::shared_ptr<Use>> uses;
  };

  Lane& own_lane();
  Value stamp(const std::shared_ptr<Use>& use);
  // These need the mutex.
  Value find_entry(const Key& key);
  Value attach(const Key& key, Entry& entry);
  Entry evict_oldest();

  void admit(const Key& key, const Made& made);
  static void before_fork();
  static void after_fork(bool in_child);

  std::array<Lane, 64> lanes_;
  /// The latest of the lanes' clocks at the last admission, which they all catch up with.
  alignas(64) std::atomic<std::uint64_t> epoch_ = 0;
  std::size_t max_entries_, max_bytes_;
  std::function<void(const Value&)> on_eviction_;

  alignas(64) mutable std::mutex mutex_;  // Taken before any lane's lock.
  ByKey<Entry> entries_;
  ByKey<std::shared_future<Value>> pending_;
  std::uint64_t misses_ = 0, bytes_ = 0, evictions_ = 0;

  // All that exist form a list, under process_mutex.
  static Lru* newest;
  static const int kForkHandlers;
  Lru *older_ = nullptr, *newer_ = nullptr;
};

}  // namespace rowjit::cache
