#pragma once

#include <chrono>
#include <functional>
#include <vector>

namespace bench {

using Work = std::function<void()>;

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

struct Schedule {
  double seconds = 0.5;  ///< For all contenders together.
  int min_rounds = 5;
  double sample_seconds = 0.001;  ///< Short calls are repeated until they last this long.
  double pause_seconds = 0;       ///< Before each sample, for another pool's threads to go idle.
};

double median(std::vector<double> values);

/// Each contender's median seconds a call. They take turns in shuffled rounds, so that a change in
/// the machine's speed reaches all of them alike.
std::vector<double> time_in_turns(const std::vector<Work>& contenders, const Schedule& schedule);

}  // namespace bench
