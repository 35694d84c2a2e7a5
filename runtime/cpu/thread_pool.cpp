// Nothing here has a destructor or takes a lock that a call waits for, so a process may exit or
// fork with calls in flight.
#include "runtime/cpu/thread_pool.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>

#include "runtime/api/settings.hpp"
#include "runtime/cpu/process_cpus.hpp"

namespace rowjit::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// Waking a thread takes up to 80 us, so it stays awake for a call that follows at once.
constexpr std::chrono::microseconds kSpinTime(200);
// A start that fails costs a call about as much as a wake, so it is not tried at every call.
constexpr std::chrono::seconds kRetryTime(1);

/// The tasks of one call. Each thread is given one to begin with, and then takes from `next`.
struct Batch {
  Task task;
  int count;
  std::atomic<int> next;

  void run_from(int first) {
    for (int index = first; index < count; index = next++) task(index);
  }
};

/// One thread of the pool, as the calls see it. A call reserves it, offers it a task, and at last
/// releases it.
class alignas(64) Worker {
 public:
  [[nodiscard]] bool reserve() { return change(State::kIdle, State::kReserved); }

  void offer(Batch& batch, int first) {
    batch_ = &batch;
    first_ = first;
    announce(State::kOffered);
  }

  /// Runs the task on the calling thread if the worker has not begun it.
  void withdraw() {
    if (!change(State::kOffered, State::kDone)) return;
    batch_->run_from(first_);
  }

  void release() {
    await(State::kDone);
    state_ = State::kIdle;
  }

  [[noreturn]] void serve() {
    while (true) {
      await(State::kOffered);
      if (!change(State::kOffered, State::kRunning)) continue;
      batch_->run_from(first_);
      announce(State::kDone);
    }
  }

  Worker* next_in_call = nullptr;  ///< For the call that has reserved it.

 private:
  // As large as an int, which the system can wait on.
  enum class State : int { kIdle, kReserved, kOffered, kRunning, kDone };  // NOLINT(*-enum-size)

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  void announce(State state) {
    state_ = state;
    state_.notify_all();
  }

  void await(State needed) const {
    const Clock::time_point end = Clock::now() + kSpinTime;
    for (State seen = state_; seen != needed; seen = state_)
      Clock::now() < end ? std::this_thread::yield() : state_.wait(seen);
  }

  std::atomic<State> state_ = State::kIdle;
  Batch* batch_ = nullptr;
  int first_ = 0;
};

class Pool {
 public:
  void run(int count, Task task) {
    Worker* reserved = nullptr;
    int helpers = 0;
    for (int i = 0, size = grow_to(count - 1); i < size && helpers < count - 1; ++i) {
      if (!workers_[i].reserve()) continue;
      workers_[i].next_in_call = std::exchange(reserved, &workers_[i]);
      ++helpers;
    }
    // A worker gets the same task in every call, since its cache may still have the data.
    Batch batch = {task, count, helpers + 1};
    for (Worker* worker = reserved; worker != nullptr; worker = worker->next_in_call)
      worker->offer(batch, helpers--);
    batch.run_from(0);
    for (Worker* worker = reserved; worker != nullptr; worker = worker->next_in_call)
      worker->withdraw();
    while (reserved != nullptr) std::exchange(reserved, reserved->next_in_call)->release();
  }

 private:
  /// Gives how many workers there are, which may be fewer or more.
  int grow_to(int needed) {
    const pid_t self = getpid();
    if (pid_t first = 0; !owner_.compare_exchange_strong(first, self) && first != self) return 0;
    if (size_ >= needed || growing_.exchange(true)) return size_;
    if (Clock::now() >= next_try_) start_workers(needed);
    growing_ = false;
    return size_;
  }

  void start_workers(int needed) {
    const Affinity affinity = Affinity::of_process();
    try {
      for (; size_ < std::min({needed, affinity.count() - 1, kMaxThreads}); ++size_) {
        std::thread thread([worker = &workers_[size_]] {
          pthread_setname_np(pthread_self(), "rowjit");
          worker->serve();
        });
        affinity.give_to(thread.native_handle());
        thread.detach();
      }
    } catch (const std::exception&) {
      next_try_ = Clock::now() + kRetryTime;
    }
  }

  std::array<Worker, kMaxThreads> workers_;
  std::atomic<int> size_ = 0;
  std::atomic<pid_t> owner_ = 0;  // A forked child has the workers' memory, but not their threads.
  std::atomic<bool> growing_ = false;
  Clock::time_point next_try_;  // For the thread that has set `growing_`.
};

constinit Pool pool;

}  // namespace

void run_on_pool(int count, Task task) { pool.run(count, task); }

}  // namespace rowjit::runtime
