#pragma once

#include <memory>
#include <mutex>

namespace rowjit::runtime {

/// The number of CPUs that this process may run on.
int allowed_cpus();

/// A context's share of oneTBB. No thread starts until there is work for it.
class Threads {
 public:
  explicit Threads(int count);
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads();

  [[nodiscard]] int count() const { return count_; }

  /// Calls task(i) for every i below `tasks`, which need not be at the same time.
  template <class Task>
  void run(int tasks, const Task& task) {
    if (tasks == 1) return task(0);
    run(tasks, &task, [](const void* erased, int i) { (*static_cast<const Task*>(erased))(i); });
  }

 private:
  struct Arena;

  void run(int tasks, const void* task, void (*call)(const void*, int));

  int count_;
  std::once_flag started_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace rowjit::runtime
