// What rowjit costs apart from its kernels: compiling them, finding them and calling them.
#include <algorithm>
#include <map>
#include <random>
#include <rowjit/rowjit.hpp>

#include "measure.hpp"
#include "workload/reference.hpp"
#include "workload/workload.hpp"

namespace bench {
namespace {

using rowjit::DType;
using rowjit::Specialize;
using rowjit::Tensor;
using workload::Case;
using workload::median;
using workload::Op;
using workload::Work;
using workload::Workload;

constexpr double kCompileTargetUs = 100;
constexpr double kCachedCallTargetNs = 150;
constexpr double kPreparedCallTargetNs = 40;

/// `make_args` runs inside the cached call, as it would in a user's loop.
template <auto kOp, class MakeArgs>
void time_calls(Workload& work, const MakeArgs& make_args, const Effort& effort,
                std::vector<CostResult>& results) {
  const auto args = make_args();
  const auto prepared = rowjit::prepare(args);
  const std::vector<Work> calls = {[&] { kOp(make_args(), {}); }, [&] { prepared(); },
                                   [&] { prepared(args); }};
  const std::vector<double> seconds = time_in_turns(calls, effort.schedule);
  for (const Work& call : calls) require_right(work, call, "rowjit");

  const auto add = [&](const char* form, double time, double target) {
    results.push_back({"call", name_of(work.problem) + ", " + form, time * 1e9, "ns", target});
  };
  add("cached", seconds[0], kCachedCallTargetNs);
  add("prepared", seconds[1], kPreparedCallTargetNs);
  add("prepared, with arguments", seconds[2], kPreparedCallTargetNs);
}

}  // namespace

std::vector<CostResult> measure_compiles(const Effort& effort) {
  std::vector<Workload> works;
  for (const Op op : workload::kOps) {
    for (const int cols : {3, 8, 16, 33, 64, 100, 256, 768, 1025, 4096, 32768, 50257}) {
      works.emplace_back(Case{op, 2, cols});
    }
  }

  std::vector<double> all;
  std::map<std::string, std::vector<double>> groups;
  std::mt19937 generator(1);
  for (int run = 0; run < effort.cold_runs; ++run) {
    for (const Specialize specialize : {Specialize::never, Specialize::always}) {
      // Shuffled, so that no compile follows its twin through a trained branch predictor.
      std::ranges::shuffle(works, generator);
      const rowjit::Context context = make_context(1, specialize);
      for (const Workload& work : works) {
        const rowjit::Stats before = context.stats();
        work.call(context)();
        const rowjit::Stats after = context.stats();
        if (after.compiles == before.compiles) continue;
        const double microseconds = (after.compile_seconds - before.compile_seconds) * 1e6;
        all.push_back(microseconds);
        groups[name_of(work.problem.op)].push_back(microseconds);
        groups[specialize == Specialize::never ? "class kernels" : "exact kernels"].push_back(
            microseconds);
      }
    }
  }
  if (all.empty()) return {};  // The JIT is off.

  std::vector<CostResult> results = {{"compile", "median", median(all), "us", kCompileTargetUs},
                                     {"compile", "slowest", std::ranges::max(all), "us"}};
  for (const auto& [group, times] : groups) {
    results.push_back({"compile", "median, " + group, median(times), "us"});
  }
  return results;
}

std::vector<CostResult> measure_calls(const Effort& effort) {
  std::vector<CostResult> results;
  for (const Op op : {Op::softmax, Op::layer_norm}) {
    Workload work({op, 1, 8});
    const Tensor x(work.x.data(), DType::f32, {1, 8});
    const Tensor y(work.result.data(), DType::f32, {1, 8});
    const Tensor weight(work.weight.data(), DType::f32, {8});
    const Tensor bias(work.bias.data(), DType::f32, {8});
    if (op == Op::softmax) {
      const auto make_args = [&] { return rowjit::SoftmaxArgs{.x = x, .y = y}; };
      time_calls<rowjit::softmax>(work, make_args, effort, results);
    } else {
      const auto make_args = [&] {
        return rowjit::LayerNormArgs{
            .x = x, .weight = weight, .bias = bias, .y = y, .eps = workload::kEps};
      };
      time_calls<rowjit::layer_norm>(work, make_args, effort, results);
    }
  }
  return results;
}

}  // namespace bench
