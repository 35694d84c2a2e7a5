#pragma once

#include <atomic>
#include <cstdio>
#include <exception>
#include <functional>
#include <latch>
#include <thread>
#include <vector>

namespace rowjit::test {

inline constexpr int kThreads = 8;

/// Runs `work(index)` on threads that start together, and counts those that give false or throw.
inline int failures_among_threads(const std::function<bool(int)>& work) {
  std::atomic<int> failures = 0;
  std::latch start(kThreads);
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    threads.emplace_back([&, index] {
      start.arrive_and_wait();
      try {
        if (!work(index)) ++failures;
      } catch (const std::exception& error) {
        std::fprintf(stderr, "thread %d: %s\n", index, error.what());
        ++failures;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return failures;
}

}  // namespace rowjit::test
