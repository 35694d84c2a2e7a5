#include "selftest.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <future>
#include <span>

#include "../failure.hpp"
#include "../run.hpp"
#include "backends.hpp"
#include "problem.hpp"
#include "runtime/cpu/process_cpus.hpp"

namespace rowjit::tools::selftest {
namespace {

// The floats that have kernels on every back end.
constexpr auto kIsCompiled = [](DType dtype) { return is_float(dtype) && dtype != DType::f64; };
constexpr auto kCompiled = [] {
  std::array<DType, std::ranges::count_if(kDTypes, kIsCompiled, &DTypeInfo::dtype)> all = {};
  std::size_t count = 0;
  for (const DTypeInfo& entry : kDTypes) {
    if (kIsCompiled(entry.dtype)) all[count++] = entry.dtype;
  }
  return all;
}();
// A thread holds up to 100 MB of tensors, and NVRTC's memory.
constexpr int kMaxThreads = 16;

struct Case {
  Shape shape;
  bool quick = false;  ///< --quick keeps it, in one dtype.
  bool exact = false;  ///< It runs the exact kernel, not that of its size class.
  bool large = false;  ///< It is too slow to simulate, and runs only in f32.
};

// One for each strategy of each back end. Odd lengths take a GPU's unaligned kernels.
constexpr Case kCases[] = {
    {.shape = {67, 5}},                    // A thread to a row; tiles on a CPU.
    {.shape = {1100, 24}, .quick = true},  // Part of a warp; many partial sums.
    {.shape = {37, 768}, .exact = true},   // A warp.
    {.shape = {9, 1001}},
    {.shape = {5, 4096}, .quick = true},   // Several warps.
    {.shape = {3, 12001}},                 // Several blocks, for the backward.
    {.shape = {3, 24576}, .quick = true},  // Shared memory.
    {.shape = {3, 50257}, .quick = true},  // Several blocks.
    {.shape = {2, 140000}},                // Streaming; split rows on a CPU.
    {.shape = {72, 20, Layout::transposed}},
    {.shape = {45, 200, Layout::transposed}, .quick = true},
    {.shape = {40, 1500, Layout::transposed}},  // Strided and streaming.
    {.shape = {21, 300, Layout::gapped}},
    {.shape = {4096, 1024}, .large = true},  // A full GPU; stores past a CPU's cache.
};

constexpr Case kKeyedCases[] = {
    {.shape = {1, 1, Layout::dense, 2}},
    {.shape = {700, 32, Layout::dense, 300}, .quick = true, .exact = true},  // A table by index.
    {.shape = {300, 13, Layout::dense, 5000}},                               // Hashed on a GPU.
    {.shape = {.rows = 1500, .cols = 8, .entries = 900, .bounded = false}, .quick = true},
    {.shape = {90, 1001, Layout::dense, 20}},  // Rows wider than the registers.
    // Many chains for one key, and a tree of two levels on a GPU.
    {.shape = {.rows = 10000, .cols = 4, .entries = 2000, .bounded = false, .frequent = true},
     .quick = true},
    {.shape = {400, 20, Layout::transposed, 100}},
    {.shape =
         {.rows = 400, .cols = 20, .layout = Layout::gapped, .entries = 100, .frequent = true}},
    {.shape = {.rows = 600, .cols = 24, .entries = 200, .frequent = true, .bags = 90},
     .quick = true},
    {.shape = {.rows = 3000, .cols = 3, .entries = 900, .bags = 1000}},
    {.shape = {.rows = 300, .cols = 150, .layout = Layout::gapped, .entries = 100, .bags = 7}},
    {.shape = {300000, 4, Layout::dense, 100000}, .large = true},  // Threads share the keys.
    {.shape = {100000, 2, Layout::dense, 600000},
     .large = true},  // A table's keys hashed on a CPU.
};

struct CaseTrial : Trial {
  const Case* source;
};

/// For each back end, nothing if the trial was left out.
using Outcomes = std::vector<std::optional<Deviation>>;

/// The others are built of the same loads, stores and sweeps, and meet each shape in one dtype.
bool runs_in_every_dtype(const ir::Op& op) {
  constexpr std::array<std::string_view, 4> kPlain = {"layer_norm", "rms_norm", "softmax",
                                                      "log_softmax"};
  const ir::Op* const forward = forward_of(op);
  return op.is_keyed() || std::ranges::count(kPlain, forward ? forward->name : op.name) > 0;
}

std::vector<CaseTrial> list_trials(const ir::Op& op, bool quick) {
  std::vector<CaseTrial> trials;
  std::size_t turn = 0;
  for (const Case& source : op.is_keyed() ? std::span<const Case>(kKeyedCases) : kCases) {
    if (quick && !source.quick) continue;
    const DType in_turn = source.large ? DType::f32 : kCompiled[turn % kCompiled.size()];
    if (quick || source.large || !runs_in_every_dtype(op)) {
      trials.push_back({{source.shape, in_turn, turn % 2 == 1 && !source.large}, &source});
    } else {
      for (const DType dtype : kCompiled)
        trials.push_back({{source.shape, dtype, dtype == in_turn}, &source});
    }
    ++turn;
  }
  return trials;
}

std::string name_of(const Trial& trial) {
  constexpr std::array kLayouts = {"", " transposed", " with gaps"};
  const Shape& shape = trial.shape;
  return fmt::format("{} {}x{}{}", rowjit::name_of(trial.dtype), shape.rows, shape.cols,
                     kLayouts[static_cast<std::size_t>(shape.layout)]);
}

Outcomes run_trial(const ir::Op& op, const CaseTrial& trial, const std::vector<Backend>& backends) {
  Outcomes outcomes(backends.size());
  std::optional<Problem> problem;
  for (std::size_t i = 0; i < backends.size(); ++i) {
    const Backend& backend = backends[i];
    if (trial.source->large && backend.simulated) continue;
    try {
      if (!problem) problem.emplace(op, trial);
      outcomes[i] =
          problem->check(backend.device, trial.source->exact ? backend.exact : backend.classes);
    } catch (const std::exception& error) {
      outcomes[i] = Deviation{HUGE_VAL, error.what()};
    }
  }
  return outcomes;
}

/// On several threads, since most of a GPU's time goes into NVRTC.
std::vector<Outcomes> run_trials(const ir::Op& op, const std::vector<CaseTrial>& trials,
                                 const std::vector<Backend>& backends) {
  std::vector<Outcomes> outcomes(trials.size());
  std::atomic<std::ptrdiff_t> left = std::ssize(trials);
  const auto work = [&] {
    // From the end, where the slowest is.
    for (std::ptrdiff_t i = --left; i >= 0; i = --left) {
      outcomes[i] = run_trial(op, trials[i], backends);
    }
  };
  std::vector<std::future<void>> workers(std::min(runtime::usable_cpus(), kMaxThreads));
  // Work whose thread cannot start is deferred, and so done by this one.
  for (auto& worker : workers)
    worker = std::async(std::launch::async | std::launch::deferred, work);
  for (auto& worker : workers) worker.get();
  return outcomes;
}

/// Prints the line of one op and back end, and gives whether it passed.
bool report(const ir::Op& op, const std::vector<CaseTrial>& trials,
            const std::vector<Outcomes>& outcomes, const Backend& backend, std::size_t column) {
  int count = 0;
  double worst = 0;
  std::vector<std::string> faults;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    const std::optional<Deviation>& deviation = outcomes[i][column];
    if (!deviation) continue;
    ++count;
    worst = std::max(worst, deviation->of_tolerance);
    if (deviation->of_tolerance > 1) {
      faults.push_back(fmt::format("{}: {}", name_of(trials[i]), deviation->description));
    }
  }
  const std::string verdict =
      faults.empty()
          ? fmt::format("ok      {} cases, within {:.0f}% of the tolerance", count,
                        std::ceil(100 * worst))
          : fmt::format("FAILED  {} of {} cases; {}", faults.size(), count, faults.front());
  fmt::print("{:<25}{:<8}{}{}\n", op.name, backend.name, verdict,
             backend.simulated ? " (simulated)" : "");
  std::fflush(stdout);
  return faults.empty();
}

void introduce(const Backends& backends, bool quick) {
  for (const Backend& backend : backends.present) {
    if (backend.hardware.empty()) continue;
    fmt::print("{} is {}{}\n", backend.name, backend.hardware,
               backend.simulated ? " (simulated)" : "");
    if (backend.simulated && !quick) {
      fmt::print("left out: {}: the largest shapes, which are too slow to simulate\n",
                 backend.name);
    }
  }
  for (const std::string& reason : backends.left_out) fmt::print("left out: {}\n", reason);
}

}  // namespace

void run(const Options& options) {
  std::vector<ir::Op> ops(options.ops.size());
  std::ranges::transform(options.ops, ops.begin(), find_op);
  if (ops.empty()) {
    for (const ir::Op* op : ir::all_ops()) ops.push_back(*op);
  }
  const Backends backends = find_backends(options.device);
  if (backends.present.empty()) fail("nothing to check: {}", fmt::join(backends.left_out, "; "));
  introduce(backends, options.quick);

  int failures = 0;
  for (const ir::Op& op : ops) {
    const std::vector<CaseTrial> trials = list_trials(op, options.quick);
    const std::vector<Outcomes> outcomes = run_trials(op, trials, backends.present);
    for (std::size_t i = 0; i < backends.present.size(); ++i) {
      failures += !report(op, trials, outcomes, backends.present[i], i);
    }
  }
  const std::size_t checks = ops.size() * backends.present.size();
  if (failures > 0) fail("{} of {} checks failed", failures, checks);
  fmt::print("all {} checks passed\n", checks);
}

}  // namespace rowjit::tools::selftest
