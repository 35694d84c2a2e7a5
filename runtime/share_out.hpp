// How a call's work is spread over threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "runtime/engine.hpp"
#include "runtime/float_mode.hpp"

namespace rowjit::runtime {

using jit::divide_up;

inline int workers_for(std::int64_t elements, int threads,
                       std::int64_t each = elements_per_worker()) {
  return static_cast<int>(std::clamp<std::int64_t>(elements / each, 1, threads));
}

/// Calls work(begin, end, worker) over all of [0, size), in shares that are multiples of `grain`.
template <class Work>
void share_out(detail::Engine& engine, int workers, bool flush, std::int64_t size,
               std::int64_t grain, Work work) {
  if (workers == 1) return work(0, size, 0);
  // Several shares each even out a late start, if they can still be long.
  const int shares = size >= std::int64_t{32} * workers ? 4 * workers : workers;
  const std::int64_t share = divide_up(divide_up(size, shares), grain) * grain;
  std::atomic<std::int64_t> next = 0;
  engine.threads().run(static_cast<int>(std::min<std::int64_t>(workers, divide_up(size, share))),
                       [&](int worker) {
                         const FloatMode mode(flush);
                         for (std::int64_t begin = next.fetch_add(share); begin < size;
                              begin = next.fetch_add(share)) {
                           work(begin, std::min(begin + share, size), worker);
                         }
                       });
}

}  // namespace rowjit::runtime
