#include "bench/timing.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <thread>

namespace bench {
namespace {

double time_batch(const Work& work, std::int64_t calls) {
  const Stopwatch watch;
  for (std::int64_t call = 0; call < calls; ++call) work();
  return watch.seconds();
}

std::int64_t calls_lasting(const Work& work, double seconds) {
  work();
  std::int64_t calls = 1;
  while (time_batch(work, calls) < seconds) calls *= 2;
  return calls;
}

}  // namespace

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::vector<double> time_in_turns(const std::vector<Work>& contenders, const Schedule& schedule) {
  const std::size_t count = contenders.size();
  std::vector<std::int64_t> calls(count);
  for (std::size_t i = 0; i < count; ++i) {
    calls[i] = calls_lasting(contenders[i], schedule.sample_seconds);
  }

  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 generator(1);
  std::vector<std::vector<double>> samples(count);
  const Stopwatch watch;
  for (int round = 0; round < schedule.min_rounds || watch.seconds() < schedule.seconds; ++round) {
    std::ranges::shuffle(order, generator);
    for (const std::size_t i : order) {
      std::this_thread::sleep_for(std::chrono::duration<double>(schedule.pause_seconds));
      // Untimed: each contender meets the caches as it leaves them, not as the one before did.
      contenders[i]();
      samples[i].push_back(time_batch(contenders[i], calls[i]) / static_cast<double>(calls[i]));
    }
  }

  std::vector<double> medians(count);
  std::ranges::transform(samples, medians.begin(), median);
  return medians;
}

}  // namespace bench
