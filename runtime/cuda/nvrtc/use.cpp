#include "runtime/cuda/nvrtc/use.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <thread>

#include "runtime/cuda/failure.hpp"

namespace rowjit::runtime::cuda {
namespace {

constinit std::atomic<int> users = 0;
constinit std::atomic<std::uint64_t> uses_ended = 0;
constinit std::atomic<pid_t> exiting_thread = 0;
constinit std::atomic<bool> forked_in_use = false;

void wait_a_moment() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

void close_nvrtc() {
  exiting_thread = gettid();
  while (users > 0) wait_a_moment();
}

/// NVRTC registers destructors as it goes, and those run ahead of any older exit handler. Only a
/// destructor of the main thread's own runs earlier still. It lets the use in flight end, which
/// puts `close_nvrtc` first again.
struct MainThread {
  ~MainThread() {
    for (const std::uint64_t seen = uses_ended; users > 0 && uses_ended == seen;) wait_a_moment();
  }
};

const int kHandlers = [] {
  if (gettid() == getpid()) {
    [[maybe_unused]] thread_local const MainThread watcher;
  }
  return pthread_atfork(nullptr, nullptr, [] {
    if (users.exchange(0) > 0) forked_in_use = true;
  });
}();

}  // namespace

NvrtcUse::NvrtcUse() {
  if (forked_in_use) {
    throw Failure(ErrorCode::unsupported,
                  "NVRTC cannot be used in a child that was forked while its parent compiled");
  }
  ++users;
  if (exiting_thread == 0) return;
  --users;
  // A detached thread may not catch this, so let the process end first, unless it waits for us.
  if (exiting_thread != gettid()) std::this_thread::sleep_for(std::chrono::seconds(5));
  throw Failure(ErrorCode::unsupported, "NVRTC cannot be used once the process has begun to exit");
}

NvrtcUse::~NvrtcUse() {
  std::atexit(close_nvrtc);
  ++uses_ended;
  --users;
}

}  // namespace rowjit::runtime::cuda
