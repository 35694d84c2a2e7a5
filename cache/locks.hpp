// Locks that a forked child never finds held.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

namespace rowjit::cache {

/// For the small registries of the process. `fork` takes it first, and then the locks of each Lru,
/// so none may be made or destroyed while it is held.
inline constinit std::mutex process_mutex;

/// For a few instructions that other threads seldom want to run.
class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

}  // namespace rowjit::cache
