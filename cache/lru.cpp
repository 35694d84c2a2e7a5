#include "cache/lru.hpp"

#include <limits>
#include <utility>
#include <vector>

namespace rowjit::cache {

Lru::Lru(std::size_t max_entries, std::size_t max_bytes,
         std::function<void(const Value&)> on_eviction)
    : max_entries_(max_entries), max_bytes_(max_bytes), on_eviction_(std::move(on_eviction)) {}

Lru::Value Lru::touch(Shard& shard, const Key& key) {
  const auto found = shard.entries.find(key);
  if (found == shard.entries.end()) return nullptr;
  Entry& entry = found->second;
  // The newest entry stays so without a write to the clock, which all threads share.
  if (entry.stamp != clock_.load(std::memory_order_relaxed)) {
    entry.stamp = clock_.fetch_add(1, std::memory_order_relaxed) + 1;
  }
  ++shard.hits;
  return entry.made.value;
}

Lru::Value Lru::find(const Key& key) {
  Shard& shard = shard_of(key);
  const std::lock_guard lock(shard.mutex);
  return touch(shard, key);
}

Lru::Value Lru::find_or_make(const Key& key, const std::function<Made()>& make) {
  Shard& shard = shard_of(key);
  std::unique_lock lock(shard.mutex);
  if (Value value = touch(shard, key)) return value;
  ++shard.misses;
  if (const auto found = shard.pending.find(key); found != shard.pending.end()) {
    const std::shared_future<Value> future = found->second;
    lock.unlock();
    return future.get();
  }
  std::promise<Value> promise;
  shard.pending.emplace(key, promise.get_future());
  lock.unlock();

  const auto stop_pending = [&] {
    const std::lock_guard relock(shard.mutex);
    shard.pending.erase(key);
  };
  Made made;
  try {
    made = make();
    admit(key, made);
  } catch (...) {
    stop_pending();
    promise.set_exception(std::current_exception());
    throw;
  }
  stop_pending();
  promise.set_value(made.value);
  return made.value;
}

void Lru::admit(const Key& key, const Made& made) {
  if (max_entries_ == 0 || made.bytes > max_bytes_) return;
  std::vector<Value> evicted;  // Released after the locks.
  {
    const std::lock_guard size_lock(size_mutex_);
    while (entries_ >= max_entries_ || bytes_ > max_bytes_ - made.bytes)
      evicted.push_back(evict_oldest());
    Shard& shard = shard_of(key);
    const std::lock_guard lock(shard.mutex);
    shard.entries.emplace(key, Entry{made, clock_.fetch_add(1, std::memory_order_relaxed) + 1});
    ++entries_;
    bytes_ += made.bytes;
  }
  if (!on_eviction_) return;
  for (const Value& value : evicted) on_eviction_(value);
}

Lru::Value Lru::evict_oldest() {
  Key oldest;
  std::uint64_t oldest_stamp = std::numeric_limits<std::uint64_t>::max();
  for (const Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    for (const auto& [key, entry] : shard.entries) {
      if (entry.stamp >= oldest_stamp) continue;
      oldest = key;
      oldest_stamp = entry.stamp;
    }
  }
  Shard& shard = shard_of(oldest);
  const std::lock_guard lock(shard.mutex);
  Made made = std::move(shard.entries.extract(oldest).mapped().made);
  --entries_;
  bytes_ -= made.bytes;
  ++evictions_;
  return std::move(made.value);
}

Lru::Counts Lru::counts() const {
  const std::lock_guard size_lock(size_mutex_);
  Counts counts = {.evictions = evictions_, .entries = entries_, .bytes = bytes_};
  for (const Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    counts.hits += shard.hits;
    counts.misses += shard.misses;
  }
  return counts;
}

}  // namespace rowjit::cache
