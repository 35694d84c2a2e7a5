// How a call's work is spread over threads.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "base/float_mode.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime {

using jit::divide_up;

inline int workers_for(std::int64_t elements, int threads,
                       std::int64_t each = elements_per_worker()) {
  return static_cast<int>(std::clamp<std::int64_t>(elements / each, 1, threads));
}

inline std::string describe_threads(int count) {
  return std::to_string(count) + (count == 1 ? " thread" : " threads");
}

inline constexpr int kSharesPerWorker = 4;

/// Calls work(begin, end, worker) over all of [0, size), in shares that are multiples of `grain`.
/// Several for each worker even out a late start, if they can still be long.
template <class Work>
void share_out(detail::Dispatcher& dispatcher, int workers, bool flush, std::int64_t size,
               std::int64_t grain, Work work, int each = kSharesPerWorker) {
  if (workers == 1) return work(0, size, 0);
  constexpr int kMostShares = 1024;
  const int aim =
      std::min(size >= std::int64_t{32} * workers ? each * workers : workers, kMostShares);
  const std::int64_t share = divide_up(divide_up(size, aim), grain) * grain;
  const int shares = static_cast<int>(divide_up(size, share)), tasks = std::min(workers, shares);
  std::array<std::atomic<bool>, kMostShares> taken = {};
  dispatcher.threads().run(tasks, [&](int worker) {
    const FloatMode mode(flush);
    // A worker starts at the same place in every call, where its cache may still have the data.
    for (int i = 0; i < shares; ++i) {
      const int index = (worker * shares / tasks + i) % shares;
      if (taken[index].load(std::memory_order_relaxed) || taken[index].exchange(true)) continue;
      work(index * share, std::min((index + 1) * share, size), worker);
    }
  });
}

}  // namespace rowjit::runtime
