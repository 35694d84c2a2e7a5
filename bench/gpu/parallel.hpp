#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <future>
#include <thread>
#include <vector>

namespace bench {

/// Calls `work` with each index below `count`, on every core, and rethrows its first failure.
inline void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers(std::max(1u, std::thread::hardware_concurrency()));
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      try {
        for (std::size_t index = next++; index < count; index = next++) work(index);
      } catch (...) {
        next = count;
        throw;
      }
    });
  }
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace bench
