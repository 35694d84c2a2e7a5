#include "runtime/threads.hpp"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace rowjit::runtime {
namespace {

/// A child that was forked after oneTBB started has none of its threads, and may hang in it.
bool may_enter_tbb() {
  static std::atomic<pid_t> owner = 0;
  const pid_t self = getpid();
  pid_t first = 0;
  return owner.compare_exchange_strong(first, self) || first == self;
}

}  // namespace

int allowed_cpus() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

struct Threads::Arena : tbb::task_arena {
  using task_arena::task_arena;
};

Threads::Threads(int count) : count_(count) {}

Threads::~Threads() {
  if (arena_ && !may_enter_tbb()) {
    [[maybe_unused]] const Arena* const abandoned = arena_.release();
  }
}

void Threads::run(int tasks, const void* task, void (*call)(const void*, int)) {
  if (!may_enter_tbb()) {
    for (int i = 0; i < tasks; ++i) call(task, i);
    return;
  }
#ifdef __SANITIZE_THREAD__
  // It cannot see how oneTBB's library orders its tasks.
  std::vector<std::jthread> threads;
  for (int i = 0; i < tasks; ++i) threads.emplace_back(call, task, i);
  return;
#endif
  // Asked for more threads than it will give, oneTBB prints a warning.
  std::call_once(started_, [&] {
    arena_ = std::make_unique<Arena>(std::min(count_, tbb::info::default_concurrency()));
  });
  arena_->execute([&] {
    // Isolated, so that a caller's cancelled task group cannot leave our rows undone.
    tbb::task_group_context group(tbb::task_group_context::isolated);
    tbb::parallel_for(0, tasks, [&](int i) { call(task, i); }, tbb::simple_partitioner(), group);
  });
}

}  // namespace rowjit::runtime
