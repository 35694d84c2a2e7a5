// Runs each op, checks it against f64 and times it beside a memory copy; then shows the cache at
// work. It fails if a result is wrong.
#include <fmt/format.h>

#include <cstdio>
#include <exception>
#include <rowjit/rowjit.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "bench/memory.hpp"
#include "runtime/api/info.hpp"
#include "runtime/api/settings.hpp"

namespace {

namespace cases = rowjit::cases;

/// The op, its shape and its dtype.
std::string short_name_of(const cases::Case& form) {
  return name_of(cases::Case{.op = form.op, .shape = form.shape, .dtype = form.dtype});
}

bool show(const cases::Case& form, const rowjit::Context& context) {
  cases::Workload work(form);
  const bench::Work call = work.plain({.context = &context});
  const auto seconds = bench::time_in_turns({call, bench::copy_of(work)}, {.seconds = 0.15});
  const auto [difference, error] = work.verdict_of(call);
  const double per_element = 1e9 / static_cast<double>(cases::element_count(form.shape));
  fmt::print("{:<38} {:>8.1e} {:>10.3f} {:>10.3f} {:>8.1f}x{}\n", short_name_of(form), error,
             seconds[0] * per_element, seconds[1] * per_element, seconds[0] / seconds[1],
             difference.empty() ? "" : "  WRONG: " + difference);
  std::fflush(stdout);
  return difference.empty();
}

void show_stats(std::string_view label, const rowjit::Stats& stats) {
  fmt::print("{}:\n  {} hits, {} misses, {} compiles in {:.1f} ms, {} evictions; ", label,
             stats.hits, stats.misses, stats.compiles, stats.compile_seconds * 1e3,
             stats.evictions);
  fmt::print("{} kernels in {} KiB; {} calls interpreted\n", stats.entries, stats.bytes >> 10,
             stats.interpreted_calls);
}

// Lengths share the kernel of their size class, so a stream of new shapes compiles little.
void show_varying_lengths(const rowjit::Config& config) {
  constexpr int kLongest = 2000;
  const rowjit::Context context(config);
  std::vector<float> scores(kLongest);
  for (int length = 1; length <= kLongest; ++length) {
    const rowjit::Tensor row(scores.data(), {length});
    rowjit::softmax({.x = row, .y = row}, {.context = &context});
  }
  show_stats(fmt::format("A new cache, after one softmax of each length from 1 to {}", kLongest),
             context.stats());
}

bool run_demo() {
  rowjit::Config config = rowjit::Config::from_environment();
  config.num_threads = 1;  // Like the copy.
  const rowjit::Context context(config);
  fmt::print("rowjit {}, {} back end, one thread\n\n", rowjit::runtime::version(),
             rowjit::runtime::name_of(context.isa()));
  fmt::print("{:<38} {:>8} {:>10} {:>10} {:>9}\n", "", "error", "rowjit", "memcpy", "time");
  fmt::print("{:<38} {:>8} {:>10} {:>10} {:>9}\n", "", "vs f64", "ns/element", "ns/element",
             "vs memcpy");

  bool right = true;
  for (const cases::OpCases& op : cases::all_op_cases())
    right &= show(usual_cases(op).front(), context);
  show_stats("\nThe cache, after these calls", context.stats());
  show_varying_lengths(config);
  return right;
}

}  // namespace

int main() {
  try {
    return run_demo() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rowjit_demo: %s\n", error.what());
    return 1;
  }
}
