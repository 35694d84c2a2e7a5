// What rowjit costs apart from its kernels: compiling them, finding them and calling them.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <memory>
#include <random>
#include <rowjit/rowjit.hpp>

#include "bench/cpu/measure.hpp"

namespace bench {
namespace {

using rowjit::Specialize;

/// `make_args` runs inside the cached call, as it would in a user's loop.
template <auto kOp, class MakeArgs>
Json time_calls(cases::Workload& work, const MakeArgs& make_args, const Effort& effort) {
  const auto args = make_args();
  const auto prepared = rowjit::prepare(args);
  const std::vector<Work> calls = {[&] { kOp(make_args(), {}); }, [&] { prepared(); },
                                   [&] { prepared(args); }};
  const std::vector<double> seconds = time_in_turns(calls, effort.schedule);
  for (const Work& call : calls) require_right(work, call, Held::to_bounds);
  return {{"figures",
           {{"cached ns", seconds[0] * 1e9},
            {"prepared ns", seconds[1] * 1e9},
            {"with arguments ns", seconds[2] * 1e9}}}};
}

}  // namespace

Json measure_compiles(const Json& request, const Effort& effort) {
  std::vector<std::unique_ptr<cases::Workload>> works;
  for (const Json& text : request.at("cases"))
    works.push_back(std::make_unique<cases::Workload>(case_of(text)));

  std::vector<double> all;
  std::map<std::string_view, std::vector<double>> groups;
  std::mt19937 generator(1);
  for (int run = 0; run < effort.cold_runs; ++run) {
    for (const Specialize specialize : {Specialize::never, Specialize::always}) {
      // Shuffled, so that no compile follows its twin through a trained branch predictor.
      std::ranges::shuffle(works, generator);
      const rowjit::Context context = make_context(1, specialize);
      for (const auto& work : works) {
        const rowjit::Stats before = context.stats();
        work->plain({.context = &context})();
        const rowjit::Stats after = context.stats();
        if (after.compiles == before.compiles) continue;
        const double microseconds = (after.compile_seconds - before.compile_seconds) * 1e6;
        all.push_back(microseconds);
        groups[work->problem().op()].push_back(microseconds);
        groups[specialize == Specialize::never ? "class kernels" : "exact kernels"].push_back(
            microseconds);
      }
    }
  }
  if (all.empty()) return {{"notes", {"the JIT is off"}}};

  Json result = {{"figures", {{"median us", median(all)}, {"slowest us", std::ranges::max(all)}}}};
  for (const auto& [group, times] : groups)
    result["notes"].push_back(fmt::format("{} {:.0f}", group, median(times)));
  return result;
}

Json measure_calls(const Json& request, const Effort& effort) {
  cases::Workload work(case_of(request.at("case")));
  const cases::Call& call = work.calls()[0];
  const rowjit::Tensor x = call.tensors["x"], y = call.tensors["y"];
  if (call.op == "softmax") {
    const auto make_args = [&] { return rowjit::SoftmaxArgs{.x = x, .y = y}; };
    return time_calls<rowjit::softmax>(work, make_args, effort);
  }
  const rowjit::Tensor weight = call.tensors["weight"], bias = call.tensors["bias"];
  const auto make_args = [&, eps = work.problem().number("eps")] {
    return rowjit::LayerNormArgs{.x = x, .weight = weight, .bias = bias, .y = y, .eps = eps};
  };
  return time_calls<rowjit::layer_norm>(work, make_args, effort);
}

}  // namespace bench
