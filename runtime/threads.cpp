#include "runtime/threads.hpp"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <rowjit/detail/lent_threads.hpp>
#include <thread>
#include <utility>
#include <vector>

namespace rowjit::runtime {
namespace {

constinit std::atomic<pid_t> tbb_owner = 0;
constinit std::atomic<int> tbb_users = 0;
constinit std::atomic<bool> exiting = false;

/// Held around every use of oneTBB, and false where there must be none: in a child that was forked
/// after it started, which has none of its threads, and once its destructors are about to run.
class TbbUse {
 public:
  TbbUse() {
    ++tbb_users;
    const pid_t self = getpid();
    pid_t first = 0;
    allowed_ = !exiting && (tbb_owner.compare_exchange_strong(first, self) || first == self);
    if (!allowed_) --tbb_users;
  }
  TbbUse(const TbbUse&) = delete;
  TbbUse& operator=(const TbbUse&) = delete;
  ~TbbUse() {
    if (allowed_) --tbb_users;
  }

  explicit operator bool() const { return allowed_; }

 private:
  bool allowed_;
};

// oneTBB is loaded first, so this runs ahead of its destructors. The wait has an end, since a
// signal handler may exit from within a call.
const int kExitHandler = std::atexit([] {
  exiting = true;
  for (int waited = 0; waited < 1000 && tbb_users > 0 && tbb_owner == getpid(); ++waited)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
});

thread_local const detail::LentThreads* lent = nullptr;

/// No exception crosses the host's pool: the first is thrown again on this side of it.
void run_on(const Executor& executor, int tasks, const void* task, void (*call)(const void*, int)) {
  struct Shared {
    const void* task;
    void (*call)(const void*, int);
    std::atomic<bool> failed = false;
    std::exception_ptr failure = {};
  } shared = {task, call};
  const auto run_one = [](void* state, int index) noexcept {
    Shared& own = *static_cast<Shared*>(state);
    try {
      own.call(own.task, index);
    } catch (...) {
      if (!own.failed.exchange(true)) own.failure = std::current_exception();
    }
  };
  executor(tasks, {run_one, &shared});
  if (shared.failure) std::rethrow_exception(shared.failure);
}

}  // namespace

std::int64_t elements_per_worker() {
  return lent != nullptr ? kElementsPerLentWorker : kElementsPerWorker;
}

int allowed_cpus() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

struct Threads::Arena : tbb::task_arena {
  using task_arena::task_arena;
};

Threads::Threads(int count, Executor executor) : count_(count), executor_(std::move(executor)) {}

int Threads::count() const { return lent != nullptr ? lent->count : count_; }

Threads::~Threads() {
  if (!arena_) return;
  if (const TbbUse use; use) {
    arena_.reset();
  } else {
    [[maybe_unused]] const Arena* const abandoned = arena_.release();
  }
}

void Threads::run(int tasks, const void* task, void (*call)(const void*, int)) {
  if (lent != nullptr) return run_on(*lent->executor, tasks, task, call);
  if (executor_) return run_on(executor_, tasks, task, call);
  const TbbUse use;
  if (!use) {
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
    tbb::parallel_for(0, tasks, [&](int i) { call(task, i); }, tbb::static_partitioner(), group);
  });
}

}  // namespace rowjit::runtime

namespace rowjit::detail {

LentThreads::LentThreads(const Executor& pool, int threads)
    : executor(&pool), count(threads), outer_(std::exchange(runtime::lent, this)) {}

LentThreads::~LentThreads() { runtime::lent = outer_; }

}  // namespace rowjit::detail
