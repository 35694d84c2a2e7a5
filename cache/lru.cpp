#include "cache/lru.hpp"

#include <pthread.h>

#include <algorithm>
#include <limits>
#include <utility>

namespace rowjit::cache {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

void count_one(std::atomic<std::uint64_t>& own) { own.store(own.load(kRelaxed) + 1, kRelaxed); }

}  // namespace

constinit Lru* Lru::newest = nullptr;
const int Lru::kForkHandlers =
    pthread_atfork(before_fork, [] { after_fork(false); }, [] { after_fork(true); });

void Lru::before_fork() {
  process_mutex.lock();
  for (Lru* lru = newest; lru != nullptr; lru = lru->older_) {
    lru->mutex_.lock();
    for (Lane& lane : lru->lanes_) lane.lock.lock();
  }
}

void Lru::after_fork(bool in_child) {
  for (Lru* lru = newest; lru != nullptr; lru = lru->older_) {
    if (in_child) lru->pending_.clear();  // Their makers are not in the child.
    for (Lane& lane : lru->lanes_) lane.lock.unlock();
    lru->mutex_.unlock();
  }
  process_mutex.unlock();
}

Lru::Lru(std::size_t max_entries, std::size_t max_bytes,
         std::function<void(const Value&)> on_eviction)
    : max_entries_(max_entries), max_bytes_(max_bytes), on_eviction_(std::move(on_eviction)) {
  const std::lock_guard lock(process_mutex);
  older_ = std::exchange(newest, this);
  if (older_ != nullptr) older_->newer_ = this;
}

Lru::~Lru() {
  const std::lock_guard lock(process_mutex);
  if (older_ != nullptr) older_->newer_ = newer_;
  (newer_ != nullptr ? newer_->older_ : newest) = older_;
}

Lru::Lane& Lru::own_lane() {
  static constinit std::atomic<std::uint64_t> threads = 0;
  thread_local constinit std::uint64_t number = 0;
  if (number == 0) number = threads.fetch_add(1, kRelaxed) + 1;
  return lanes_[number % lanes_.size()];
}

Lru::Value Lru::stamp(const std::shared_ptr<Use>& use) {
  const std::uint64_t now = std::max(use->lane->clock.load(kRelaxed), epoch_.load(kRelaxed)) + 1;
  use->lane->clock.store(now, kRelaxed);
  use->stamp.store(now, kRelaxed);
  return {use, use->value.get()};
}

Lru::Value Lru::find(const Key& key) {
  Lane& lane = own_lane();
  {
    const std::lock_guard lock(lane.lock);
    if (const auto found = lane.uses.find(key); found != lane.uses.end()) {
      count_one(lane.hits);
      return stamp(found->second);
    }
  }
  const std::lock_guard lock(mutex_);
  return find_entry(key);
}

Lru::Value Lru::peek(const Key& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second.made.value;
}

Lru::Value Lru::find_entry(const Key& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  Value value = attach(key, found->second);
  const std::lock_guard lock(own_lane().lock);
  count_one(own_lane().hits);
  return value;
}

// Whatever can throw comes before the entry and the lane are changed.
Lru::Value Lru::attach(const Key& key, Entry& entry) {
  Lane& lane = own_lane();
  const auto use = std::make_shared<Use>();
  use->value = entry.made.value;
  use->lane = &lane;
  entry.uses.reserve(entry.uses.size() + 1);
  const std::lock_guard lock(lane.lock);
  const auto [place, is_new] = lane.uses.emplace(key, use);
  if (is_new) entry.uses.push_back(use);
  return stamp(place->second);
}

Lru::Value Lru::find_or_make(const Key& key, const std::function<Made()>& make) {
  std::unique_lock lock(mutex_);
  if (Value value = find_entry(key)) return value;
  ++misses_;
  if (const auto found = pending_.find(key); found != pending_.end()) {
    const std::shared_future<Value> future = found->second;
    lock.unlock();
    return future.get();
  }
  std::promise<Value> promise;
  Made made;
  std::exception_ptr failure;
  try {
    pending_.emplace(key, promise.get_future());
    lock.unlock();
    made = make();
    admit(key, made);
  } catch (...) {
    failure = std::current_exception();
  }
  if (!lock.owns_lock()) lock.lock();
  pending_.erase(key);
  lock.unlock();
  if (failure) {
    promise.set_exception(failure);
    std::rethrow_exception(failure);
  }
  promise.set_value(made.value);
  return made.value;
}

void Lru::admit(const Key& key, const Made& made) {
  if (!made.value || max_entries_ == 0 || made.bytes > max_bytes_) return;
  std::vector<Entry> evicted;  // Released after the lock.
  {
    const std::lock_guard lock(mutex_);
    while (entries_.size() >= max_entries_ || bytes_ > max_bytes_ - made.bytes)
      evicted.emplace_back() = evict_oldest();
    std::uint64_t latest = 0;
    for (const Lane& lane : lanes_) latest = std::max(latest, lane.clock.load(kRelaxed));
    epoch_.store(latest, kRelaxed);
    Entry& entry = entries_.emplace(key, Entry{made, {}}).first->second;
    bytes_ += made.bytes;
    attach(key, entry);
  }
  if (!on_eviction_) return;
  for (const Entry& entry : evicted) on_eviction_(entry.made.value);
}

Lru::Entry Lru::evict_oldest() {
  auto oldest = entries_.begin();
  std::uint64_t oldest_stamp = std::numeric_limits<std::uint64_t>::max();
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    std::uint64_t last_use = 0;
    for (const auto& use : entry->second.uses)
      last_use = std::max(last_use, use->stamp.load(kRelaxed));
    if (last_use >= oldest_stamp) continue;
    oldest = entry;
    oldest_stamp = last_use;
  }
  Entry entry = std::move(oldest->second);
  for (const auto& use : entry.uses) {
    const std::lock_guard lock(use->lane->lock);
    use->lane->uses.erase(oldest->first);
  }
  entries_.erase(oldest);
  bytes_ -= entry.made.bytes;
  ++evictions_;
  return entry;
}

Lru::Counts Lru::counts() const {
  const std::lock_guard lock(mutex_);
  Counts counts = {0, misses_, evictions_, entries_.size(), bytes_};
  for (const Lane& lane : lanes_) counts.hits += lane.hits.load(kRelaxed);
  return counts;
}

}  // namespace rowjit::cache
