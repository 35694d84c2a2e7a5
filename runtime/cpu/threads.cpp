#include "runtime/cpu/threads.hpp"

#include <atomic>
#include <exception>
#include <utility>

#include "runtime/cpu/lent_threads.hpp"
#include "runtime/cpu/thread_pool.hpp"

namespace rowjit::runtime {
namespace {

thread_local const LentThreads* lent = nullptr;

}  // namespace

std::int64_t elements_per_worker() {
  return lent != nullptr ? kElementsPerLentWorker : kElementsPerWorker;
}

Threads::Threads(int count, Executor executor)
    : count_(count), executor_(executor ? std::move(executor) : run_on_pool) {}

int Threads::count() const { return lent != nullptr ? lent->count : count_; }

// No exception crosses a pool: the first is thrown again on this side of it.
void Threads::run(int tasks, const void* task, void (*call)(const void*, int)) const {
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
  (lent != nullptr ? *lent->executor : executor_)(tasks, {run_one, &shared});
  if (shared.failure) std::rethrow_exception(shared.failure);
}

LentThreads::LentThreads(const Executor& pool, int threads)
    : executor(&pool), count(threads), outer_(std::exchange(lent, this)) {}

LentThreads::~LentThreads() { lent = outer_; }

}  // namespace rowjit::runtime
