#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <fstream>
#include <functional>

#include "filter.hpp"
#include "json.hpp"
#include "measure.hpp"
#include "onednn.hpp"
#include "report.hpp"
#include "runtime/api/info.hpp"
#include "runtime/api/settings.hpp"

namespace bench {
namespace {

struct Options {
  std::vector<std::string> filters;
  std::vector<std::string> cases;
  std::string json_path;
  int threads = 1;
  bool quick = false;
  bool list = false;
};

struct Job {
  std::string label;  ///< What --filter searches.
  std::function<void(const Effort&, Report&)> run;
};

template <class Source, class Result>
Job case_job(const Source& source, Result (*measure)(const Source&, const Effort&)) {
  return {source.section + "/" + name_of(source.problem),
          [=](const Effort& effort, Report& report) { report.add(measure(source, effort)); }};
}

Job cost_job(const char* label, std::vector<CostResult> (*measure)(const Effort&)) {
  return {label, [measure](const Effort& effort, Report& report) {
            for (const CostResult& result : measure(effort)) report.add(result);
          }};
}

std::vector<Job> select_jobs(const Options& options) {
  std::vector<Job> jobs;
  if (options.cases.empty() || !options.filters.empty()) {
    const auto add = [&](const auto& sources, auto* measure) {
      for (const auto& source : sources) jobs.push_back(case_job(source, measure));
    };
    add(kernel_cases(), measure_kernel);
    add(family_cases(options.quick), measure_family);
    jobs.push_back(cost_job("family/masks/growing", measure_growing_keys));
    add(keyed_cases(options.quick), measure_keyed);
    jobs.push_back(cost_job("costs/compile", measure_compiles));
    jobs.push_back(cost_job("costs/call", measure_calls));
    jobs.push_back(cost_job("costs/stream", measure_streams));
    jobs.push_back(cost_job("costs/scan", measure_scan));
    jobs.push_back(cost_job("costs/threads", measure_shared_cache));
  }
  keep_matches(jobs, options.filters, &Job::label);
  if (!options.filters.empty()) require_a_match(jobs.size());
  for (const std::string& text : options.cases) {
    const KernelCase source = {"case", workload::parse_case(text), options.threads};
    jobs.push_back(case_job(source, measure_kernel));
  }
  return jobs;
}

std::string cpu_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "unknown";
}

bool run(const Options& options) {
  const std::vector<Job> jobs = select_jobs(options);
  if (options.list) {
    for (const Job& job : jobs) fmt::print("{}\n", job.label);
    return true;
  }

  JsonFile json(options.json_path);
  Report report({{"cpu", cpu_name()},
                 {"rowjit", fmt::format("{} ({})", rowjit::runtime::version(),
                                        rowjit::runtime::name_of(make_context(1).isa()))},
                 {"oneDNN", onednn::version()}});
  for (const Job& job : jobs) job.run(options.quick ? kQuickEffort : kFullEffort, report);
  report.print_summary();
  json.write(report.json());
  return report.right();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    bench::Options options;
    CLI::App app(
        "Times rowjit beside oneDNN and memcpy, on the same buffers, and checks each result.\n"
        "'class' is rowjit without exact kernels; 'ratio' is oneDNN's time over rowjit's.\n"
        "The ops on keys are timed beside Abseil's flat_hash_map and a sort, or beside a "
        "baseline.");
    app.add_option("--filter", options.filters, "Run what has any of these in its name")
        ->type_name("SUBSTRING");
    app.add_option("--case", options.cases,
                   "Run 'op rows cols [inner] [f32|f16|bf16] "
                   "[masked|underflowing|sorted|descending|equal] [unaligned] [half-weights]'");
    app.add_option("--threads", options.threads, "Threads for --case")->check(CLI::Range(1, 1024));
    app.add_option("--json", options.json_path, "Also write the results here")->type_name("FILE");
    app.add_flag("--quick", options.quick, "Fewer rounds and a short warm-up");
    app.add_flag("--list", options.list, "Print the names, and run nothing");
    CLI11_PARSE(app, argc, argv);
    return bench::run(options) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rowjit_bench: %s\n", error.what());
    return 1;
  }
}
