#pragma once

#include <cstdint>
#include <rowjit/context.hpp>

namespace rowjit::runtime {

/// Waking a thread takes up to 80 us, which this many elements repay.
inline constexpr std::int64_t kElementsPerWorker = 128 << 10;
/// Those of LentThreads spin between a framework's ops, and so start within microseconds.
inline constexpr std::int64_t kElementsPerLentWorker = 20 << 10;
/// Whichever of the two holds for a call from this thread.
std::int64_t elements_per_worker();

/// A context's share of the library's pool, or the host's. No thread starts until there is work for
/// it.
class Threads {
 public:
  Threads(int count, Executor executor);

  [[nodiscard]] int count() const;

  /// Calls task(i) for every i below `tasks`, which need not be at the same time.
  template <class Work>
  void run(int tasks, const Work& task) const {
    if (tasks == 1) return task(0);
    run(tasks, &task, [](const void* erased, int i) { (*static_cast<const Work*>(erased))(i); });
  }

 private:
  void run(int tasks, const void* task, void (*call)(const void*, int)) const;

  int count_;
  Executor executor_;
};

}  // namespace rowjit::runtime
