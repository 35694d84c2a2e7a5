#pragma once

#include <memory>
#include <mutex>
#include <rowjit/context.hpp>

namespace rowjit::runtime {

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
