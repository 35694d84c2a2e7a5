// A thread-safe LRU of values that it does not look into, bounded in entries and in bytes.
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

#include "cache/key.hpp"

namespace rowjit::cache {

class Lru {
 public:
  /// An evicted value lives on until its last holder lets go.
  using Value = std::shared_ptr<const void>;

  struct Made {
    Value value;
    std::size_t bytes = 0;
  };

  struct Counts {
    std::uint64_t hits = 0, misses = 0, evictions = 0, entries = 0, bytes = 0;
  };

  /// `on_eviction` is called with no lock held.
  Lru(std::size_t max_entries, std::size_t max_bytes,
      std::function<void(const Value&)> on_eviction = {});

  /// Null if it is not there, which does not count as a miss. This allocates nothing, and locks
  /// only the key's shard.
  Value find(const Key& key);

  /// Threads that miss on one key share one call of `make`, and its exception if it throws. They
  /// block no other key.
  Value find_or_make(const Key& key, const std::function<Made()>& make);

  [[nodiscard]] Counts counts() const;

 private:
  struct Entry {
    Made made;
    std::uint64_t stamp;
  };
  struct Hash {
    std::size_t operator()(const Key& key) const noexcept { return key.hash(); }
  };
  struct alignas(64) Shard {
    mutable std::mutex mutex;
    std::unordered_map<Key, Entry, Hash> entries;
    std::unordered_map<Key, std::shared_future<Value>, Hash> pending;
    std::uint64_t hits = 0, misses = 0;
  };

  Shard& shard_of(const Key& key) { return shards_[(key.hash() >> 40) % shards_.size()]; }
  Value touch(Shard& shard, const Key& key);
  void admit(const Key& key, const Made& made);
  Value evict_oldest();

  std::array<Shard, 16> shards_;
  std::atomic<std::uint64_t> clock_ = 0;
  std::size_t max_entries_, max_bytes_;
  std::function<void(const Value&)> on_eviction_;

  // Held to add or remove entries, and taken before any shard's lock.
  mutable std::mutex size_mutex_;
  std::uint64_t entries_ = 0, bytes_ = 0, evictions_ = 0;
};

}  // namespace rowjit::cache
