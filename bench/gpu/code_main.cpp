// Finds what decides the speed of a GPU's kernels, with no GPU. bench/runner says of which.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "bench/contender.hpp"
#include "bench/gpu/parallel.hpp"
#include "bench/gpu/simulated_call.hpp"
#include "bench/gpu/subprocess.hpp"
#include "ir/ops/list.hpp"
#include "runtime/kernels/listing.hpp"

namespace bench {
namespace {

namespace ir = rowjit::ir;

constexpr char kSummary[] =
    "What decides a GPU's speed, from machine code and a simulated call. Nothing here is timed.";

/// A "case" on one "arch". The stand-in is one GPU at a time, so each has a process of its own.
void measure_one() {
  const Json request = Json::parse(std::cin);
  std::optional<SimulatedCall> call;
  send(answer(request, [&](const Json& /*request*/) {
    simulate_gpu(request.at("arch"));
    call.emplace(case_of(request.at("case")));
    Json result;
    call->measure_kernels(result);
    call->measure_host(result, request.at("prepared"));
    return result;
  }));
  std::_Exit(0);  // Or the call's destructor would wait for the work that it has left.
}

Json ask_child(Json request, int arch) {
  request["arch"] = arch;
  // The host does the same for all.
  request["prepared"] = request.at("prepared").get<bool>() && request.at("archs").front() == arch;
  const std::optional<std::string> text =
      output_of(fmt::format("/proc/{}/exe one <", getpid()), request.dump());
  return text ? Json::parse(*text) : Json{{"failure", "its process failed"}};
}

/// Each figure becomes an array with a value for each of the "archs", as does "fits".
Json merge(const Json& archs, const std::vector<Json>& parts) {
  Json merged;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::string name = fmt::format("sm_{}", archs[i].get<int>());
    Json part = parts[i];
    if (part.contains("failure"))
      return {{"failure", name + ": " + part["failure"].get<std::string>()}};
    for (const auto& [figure, value] : part["figures"].items())
      merged["figures"][figure].push_back(value);
    for (const Json& note : part["notes"])
      merged["notes"].push_back(name + ": " + note.get<std::string>());
    merged["fits"].push_back(part["fits"]);
    merged[name] = {{"launches", part["launches"]}, {"bytes by width", part["bytes by width"]}};
  }
  return merged;
}

/// What the list of size classes is made from.
Json describe(const ir::Op& op) {
  Json description = {{"name", op.name}, {"optional", Json::array()}};
  for (const ir::Parameter& parameter : op.parameters) {
    if (!parameter.is_required()) description["optional"].push_back(parameter.name);
  }
  description["layouts"]["contiguous"] = rowjit::runtime::gpu_size_classes("contiguous");
  if (op.reduces != ir::Reduces::kTrailingAxes && !op.ranks())
    description["layouts"]["strided"] = rowjit::runtime::gpu_size_classes("strided");
  return description;
}

void serve() {
  Json about = {{"summary", kSummary}};
  for (const ir::Op* op : ir::all_ops()) {
    if (!op->is_keyed() && !op->orders()) about["ops"].push_back(describe(*op));
  }
  const Json requests = read_requests(about);
  struct Task {
    std::size_t request, arch;
  };
  std::vector<Task> tasks;
  std::vector<std::vector<Json>> parts;
  for (const Json& request : requests) {
    const std::size_t archs = request.at("archs").size();
    for (std::size_t arch = 0; arch < archs; ++arch) tasks.push_back({parts.size(), arch});
    parts.emplace_back(archs);
  }
  // Each answer is sent as soon as it and those before it are whole.
  std::size_t sent = 0;
  std::mutex mutex;
  for_each_in_parallel(tasks.size(), [&](std::size_t index) {
    const auto [request, arch] = tasks[index];
    Json part = ask_child(requests[request], requests[request].at("archs")[arch]);
    const std::lock_guard lock(mutex);
    parts[request][arch] = std::move(part);
    for (; sent < parts.size() && std::ranges::none_of(parts[sent], &Json::is_null); ++sent)
      send(merge(requests[sent].at("archs"), parts[sent]));
  });
}

}  // namespace
}  // namespace bench

int main(int count, char** /*words*/) {
  return bench::run_program(count > 1 ? bench::measure_one : bench::serve);
}
