#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <rowjit/context.hpp>

namespace rowjit::runtime {

/// Waking a thread takes up to 80 us, which this many elements repay.
inline constexpr std::int64_t kElementsPerWorker = 128 << 10;
/// Those of LentThreads spin between a framework's ops, and so start within microseconds.
inline constexpr std::int64_t kElementsPerLentWorker = 20 << 10;
/// Whichever of the two holds for a call from this thread.
std::int64_t elements_per_worker();

/// The number of CPUs that this process may run on.
int allowed_cpus();

/// A context's share of oneTBB, or the host's pool. No thread starts until there is work for it.
class Threads {
 public:
  Threads(int count, Executor executor);
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads();

  [[nodiscard]] int count() const;

  /// Calls task(i) for every i below `tasks`, which need not be at the same time.
  template <class Work>
  void run(int tasks, const Work& task) {
    if (tasks == 1) return task(0);
    run(tasks, &task, [](const void* erased, int i) { (*static_cast<const Work*>(erased))(i); });
  }

 private:
  struct Arena;

  void run(int tasks, const void* task, void (*call)(const void*, int));

  int count_;
  Executor executor_;
  std::once_flag started_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace rowjit::runtime
