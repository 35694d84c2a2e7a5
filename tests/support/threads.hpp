#pragma once

#include <atomic>
#include <functional>
#include <latch>
#include <thread>
#include <vector>

namespace rowjit::test {

/// Runs `work(index)` on 8 threads that start together, and counts those that give false.
inline int failures_among_threads(const std::function<bool(int)>& work) {
  constexpr int kThreads = 8;
  std::atomic<int> failures = 0;
  std::latch start(kThreads);
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    threads.emplace_back([&, index] {
      start.arrive_and_wait();
      if (!work(index)) ++failures;
    });
  }
  for (std::thread& thread : threads) thread.join();
  return failures;
}

}  // namespace rowjit::test
