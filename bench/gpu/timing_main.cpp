#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <rowjit/error.hpp>

#include "../filter.hpp"
#include "../json.hpp"
#include "base/dtypes.hpp"
#include "family_timing.hpp"
#include "keyed_timing.hpp"
#include "runtime/cuda/tooling.hpp"
#include "store_timing.hpp"
#include "timing.hpp"

namespace bench {

// Outside the unnamed namespace, so that the templates of json.hpp find them.
static std::string to_json(const Times& times) {
  return fmt::format(R"({{"exact_kernel": {}, "class_kernel": {}, "copy": {}}})",
                     to_json(times.exact_kernel), to_json(times.class_kernel), to_json(times.copy));
}

static std::string to_json(const TimedResult& result) {
  const workload::Case& problem = result.source.problem;
  return fmt::format(
      R"({{"name": {}, "op": {}, "shape": [{}, {}, {}], "dtype": "{}", "beyond_cache": {}, )"
      R"("bytes": {}, "seconds": {}, "of_copy": {}, "met": {}, "error": {}, "right": {}}})",
      to_json(name_of(problem)), to_json(name_of(problem.op)), problem.rows, problem.cols,
      problem.inner, name_of(problem.dtype), result.source.beyond_cache, result.bytes,
      to_json(result.times), to_json(result.of_copy()), to_json(result.met()),
      to_json(result.error), result.right);
}

static std::string to_json(const BesideCopy& result) {
  return fmt::format(R"({{"name": {}, "seconds": {}, "error": {}, "right": {}}})",
                     to_json(result.name), to_json(result.times), to_json(result.error),
                     result.right);
}

static std::string to_json(const TimedKeyedResult& result) {
  const workload::KeyedCase& problem = result.problem;
  return fmt::format(R"({{"name": {}, "op": {}, "keys": {}, "width": {}, "bound": {}, )"
                     R"("seconds": {}, "error": {}, "right": {}}})",
                     to_json(name_of(problem)), to_json(name_of(problem.op)), problem.keys,
                     problem.width, problem.bound ? std::to_string(problem.bound) : "null",
                     to_json(result.times), to_json(result.error), result.right);
}

namespace {

constexpr char kBesideColumns[] = "{:<46}{:>9}{:>9}{:>9}{:>8}{:>7}  {}\n";
constexpr char kColumns[] = "{:<42}{:>9}{:>9}{:>9}{:>8}{:>9}{:>7}  {}\n";

struct Options {
  std::vector<std::string> filters;
  std::vector<std::string> cases;
  std::string json_path;
  bool quick = false;
  bool list = false;
};

std::string label_of(const TimedCase& source) { return "gpu-time/" + name_of(source.problem); }

/// The cases that are timed only beside a copy, under one heading.
template <class Case>
struct Section {
  Section(std::string name, std::vector<Case> all, const Options& options)
      : title(std::move(name)), cases(std::move(all)) {
    if (!options.cases.empty() && options.filters.empty()) cases.clear();
    keep_matches(cases, options.filters, [&](const Case& problem) { return label_of(problem); });
  }

  [[nodiscard]] std::string label_of(const Case& problem) const {
    return title + "/" + name_of(problem);
  }
  void list() const {
    for (const Case& problem : cases) fmt::print("{}\n", label_of(problem));
  }

  std::string title;
  std::vector<Case> cases;
};

std::vector<TimedCase> select_cases(const Options& options) {
  std::vector<TimedCase> cases;
  if (options.cases.empty() || !options.filters.empty()) cases = timed_cases();
  keep_matches(cases, options.filters, label_of);
  for (const std::string& text : options.cases) cases.push_back({workload::parse_case(text)});
  return cases;
}

void print(const TimedResult& result) {
  const std::string name = name_of(result.source.problem);
  const std::string error = fmt::format("{:.0e}", result.error);
  const char* verdict = result.times ? "" : "simulated";
  if (result.met()) verdict = *result.met() ? "met" : "MISSED";
  if (!result.right) verdict = "ROWJIT IS WRONG";
  if (const std::optional<Times> times = result.times) {
    const auto micro = [](double seconds) { return fmt::format("{:.1f}", seconds * 1e6); };
    fmt::print(kColumns, name, micro(times->exact_kernel), micro(times->class_kernel),
               micro(times->copy), fmt::format("{:.0f}", result.bytes / times->exact_kernel / 1e9),
               fmt::format("{:.0f}%", 100 * result.of_copy().value()), error, verdict);
  } else {
    fmt::print(kColumns, name, "-", "-", "-", "-", "-", error, verdict);
  }
  std::fflush(stdout);
}

void print(const BesideCopy& result) {
  const std::string& name = result.name;
  const std::string error = fmt::format("{:.0e}", result.error);
  const char* verdict = result.times ? "" : "simulated";
  if (!result.right) verdict = "ROWJIT IS WRONG";
  if (const std::optional<Times> times = result.times) {
    const auto micro = [](double seconds) { return fmt::format("{:.1f}", seconds * 1e6); };
    fmt::print(kBesideColumns, name, micro(times->exact_kernel), micro(times->class_kernel),
               micro(times->copy), fmt::format("{:.1f}x", times->exact_kernel / times->copy), error,
               verdict);
  } else {
    fmt::print(kBesideColumns, name, "-", "-", "-", "-", error, verdict);
  }
  std::fflush(stdout);
}

template <class Case, class Result>
std::vector<Result> show(const GpuTimer& timer, const Section<Case>& section,
                         Result (*measure)(const GpuTimer&, Case)) {
  if (section.cases.empty()) return {};
  fmt::print("\n{:<46}{:-^27}\n", "", " median us for a call ");
  fmt::print(kBesideColumns, section.title, "rowjit", "class", "copy", "vs copy", "error", "");
  std::vector<Result> results;
  for (const Case& problem : section.cases) print(results.emplace_back(measure(timer, problem)));
  return results;
}

bool run(const Options& options) {
  const std::vector<TimedCase> cases = select_cases(options);
  const Section family_cases("gpu-time/family", timed_family_cases(), options);
  const Section keyed_cases("gpu-time/keys", timed_keyed_cases(), options);
  std::vector<std::string> store;
  if (options.cases.empty() || !options.filters.empty()) store = {"gpu-time/store"};
  keep_matches(store, options.filters, std::identity());
  require_a_match(cases.size() + family_cases.cases.size() + keyed_cases.cases.size() +
                  store.size());
  if (options.list) {
    for (const TimedCase& source : cases) fmt::print("{}\n", label_of(source));
    family_cases.list();
    keyed_cases.list();
    for (const std::string& label : store) fmt::print("{}\n", label);
    return true;
  }
  JsonFile json(options.json_path);
  rowjit::runtime::GpuSummary gpu;
  try {
    gpu = rowjit::runtime::list_gpus().front();
  } catch (const rowjit::Error& error) {
    if (error.code() != rowjit::ErrorCode::unsupported) throw;
    fmt::print("gpu-time: left out: {}\n", error.what());
    json.write("{\"gpu_time\": null}\n");
    return true;
  }

  const bool simulated = gpu.name.find("stand-in") != std::string::npos;
  fmt::print("gpu: {}, sm_{}, {} multiprocessors{}\n", gpu.name, gpu.arch, gpu.multiprocessors,
             simulated ? " (simulated: a few rows of each case, and no times)" : "");
  const GpuTimer timer(simulated, options.quick);
  timer.compile(cases);
  if (!cases.empty()) {
    fmt::print("\n{:<42}{:-^27}\n", "", " median us for a call ");
    fmt::print(kColumns, "gpu-time", "rowjit", "class", "copy", "GB/s", "of copy", "error", "");
  }
  std::vector<TimedResult> results;
  for (const TimedCase& source : cases) print(results.emplace_back(timer.measure(source)));

  const auto count = [&](bool met) { return std::ranges::count(results, met, &TimedResult::met); };
  if (count(true) + count(false) > 0) {
    fmt::print("\nTargets: {} met, {} missed, of {:.0f}% of a copy's bandwidth beyond the cache\n",
               count(true), count(false), 100 * kBandwidthTarget);
  }
  const std::vector<TimedKeyedResult> keyed = show(timer, keyed_cases, measure_keyed);
  const std::vector<BesideCopy> family = show(timer, family_cases, measure_family);
  const std::string store_times = store.empty() ? "null" : show_store_times(simulated);
  json.write(fmt::format(R"({{"gpu_time": {{"gpu": {}, "arch": {}, "simulated": {}, "target": {}, )"
                         R"("calls_in_graph": {}, "replays": {}, "cases": [{}], "keys": [{}], )"
                         R"("family": [{}], "store": {}}}}})"
                         "\n",
                         to_json(gpu.name), gpu.arch, simulated, kBandwidthTarget,
                         timer.calls_in_graph(), timer.replays(), to_json_lines(results),
                         to_json_lines(keyed), to_json_lines(family), store_times));
  return std::ranges::all_of(results, &TimedResult::right) &&
         std::ranges::all_of(keyed, &TimedKeyedResult::right) &&
         std::ranges::all_of(family, &BesideCopy::right);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    bench::Options options;
    CLI::App app(
        "Times rowjit on the first GPU beside a copy on it, in CUDA graphs, and checks each "
        "result.\n"
        "'class' is rowjit without exact kernels; 'of copy' is its bandwidth over the copy's.");
    app.add_option("--filter", options.filters, "Run what has any of these in its name")
        ->type_name("SUBSTRING");
    app.add_option("--case", options.cases,
                   "Run 'op rows cols [inner] [f32|f16|bf16] [unaligned]'");
    app.add_option("--json", options.json_path, "Also write the results here")->type_name("FILE");
    app.add_flag("--quick", options.quick, "Fewer replays");
    app.add_flag("--list", options.list, "Print the names, and run nothing");
    CLI11_PARSE(app, argc, argv);
    return bench::run(options) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rowjit_gpu_time: %s\n", error.what());
    return 1;
  }
}
