// The time of an op on a GPU, beside that of a copy on it.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <rowjit/context.hpp>
#include <string>
#include <vector>

#include "workload/case.hpp"

namespace bench {

/// Of a device copy's bandwidth.
inline constexpr double kBandwidthTarget = 0.9;

struct TimedCase {
  workload::Case problem;
  bool beyond_cache =
      false;  ///< Only then is the GPU's memory what is timed, and is there a target.
};

std::vector<TimedCase> timed_cases();

struct Times {
  double exact_kernel = 0;  ///< Seconds for a call, as are the others.
  double class_kernel = 0;
  double copy = 0;
};

/// For an op that has no target of bandwidth.
struct BesideCopy {
  std::string name;
  std::optional<Times> times = {};  ///< A simulated GPU has none.
  double error = 0;
  bool right = false;
};

struct TimedResult {
  TimedCase source;
  std::size_t bytes = 0;  ///< Of one read or write of each tensor.
  std::size_t copied_bytes = 0;
  std::optional<Times> times = {};  ///< A simulated GPU has none.
  double error = 0;
  bool right = false;

  /// The exact kernel's bandwidth over the copy's.
  [[nodiscard]] std::optional<double> of_copy() const;
  [[nodiscard]] std::optional<bool> met() const;
};

class GpuTimer {
 public:
  GpuTimer(bool simulated, bool quick);

  /// On every core, so that `measure` need not wait for NVRTC.
  void compile(const std::vector<TimedCase>& cases) const;
  /// A simulated GPU runs only a few of the rows.
  [[nodiscard]] TimedResult measure(TimedCase source) const;

  /// The median seconds of what `enqueue` queues on the stream that it is given.
  [[nodiscard]] double time(const std::function<void(void* stream)>& enqueue) const;

  [[nodiscard]] bool simulated() const { return simulated_; }
  [[nodiscard]] const rowjit::Context& exact() const { return exact_; }
  [[nodiscard]] const rowjit::Context& classes() const { return classes_; }
  [[nodiscard]] int replays() const { return replays_; }
  /// So many that the launch of the graph itself does not count.
  [[nodiscard]] int calls_in_graph() const { return simulated_ ? 1 : 10; }

 private:
  bool simulated_;
  int replays_;
  rowjit::Context exact_;
  rowjit::Context classes_;
};

}  // namespace bench
