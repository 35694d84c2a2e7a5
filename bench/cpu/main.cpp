// Measures rowjit on the CPU, from C++. bench/runner says what to measure.
#include <fmt/format.h>

#include <fstream>
#include <map>

#include "bench/cpu/measure.hpp"
#include "bench/cpu/onednn.hpp"
#include "runtime/api/info.hpp"
#include "runtime/api/settings.hpp"

namespace bench {
namespace {

std::string cpu_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "an unknown CPU";
}

Json measure(const Json& request) {
  static const std::map<std::string, Json (*)(const Json&, const Effort&)> kKinds = {
      {"contest", measure_contest}, {"compile", measure_compiles},
      {"call", measure_calls},      {"stream", measure_stream},
      {"scan", measure_scan},       {"threads", measure_shared_cache}};
  const Effort& effort = request.value("quick", false) ? kQuickEffort : kFullEffort;
  return kKinds.at(request.value("kind", "contest"))(request, effort);
}

void serve() {
  Json about;
  about["summary"] =
      fmt::format("rowjit {} ({}) and oneDNN {}, on {}", rowjit::runtime::version(),
                  rowjit::runtime::name_of(make_context(1).isa()), onednn::version(), cpu_name());
  for (const cases::OpCases& op : cases::all_op_cases()) {
    for (const cases::Case& form : usual_cases(op)) about["usual"].push_back(name_of(form));
  }
  for (const Json& request : read_requests(about)) send(answer(request, measure));
}

}  // namespace
}  // namespace bench

int main() { return bench::run_program(bench::serve); }
