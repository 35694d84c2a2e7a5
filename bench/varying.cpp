// The cache, under sizes that vary and threads that share it.
#include <algorithm>
#include <future>
#include <random>
#include <rowjit/rowjit.hpp>

#include "measure.hpp"
#include "onednn.hpp"

namespace bench {
namespace {

using workload::Case;
using workload::median;
using workload::Op;
using workload::Stopwatch;
using workload::Workload;

constexpr double kPeerTarget = 30, kColdTarget = 1.25, kSharingTarget = 1.1;

void run_softmax(const Case& shape, const Workload& work, const rowjit::Context& context) {
  const rowjit::Dims dims = {shape.rows, shape.cols};
  rowjit::softmax({.x = {work.x.data(), rowjit::DType::f32, dims},
                   .y = {work.result.data(), rowjit::DType::f32, dims}},
                  {.context = &context});
}

// A primitive is for one shape, so here making it is part of the call.
void run_peer(const Case& shape, const Workload& work) { onednn::make(shape, work).value().call(); }

void add_stream(const std::string& section, const std::vector<Case>& shapes, bool has_targets,
                const Effort& effort, std::vector<CostResult>& results) {
  const Workload work(std::ranges::max(shapes, {}, &Case::elements));
  const auto milliseconds = [&](const auto& call) {
    const Stopwatch watch;
    for (const Case& shape : shapes) call(shape);
    return watch.seconds() * 1e3;
  };
  std::vector<double> cold, again, peer;
  std::uint64_t compiles = 0;
  for (int run = 0; run < effort.cold_runs; ++run) {
    const rowjit::Context context = make_context(1);
    const auto call = [&](const Case& shape) { run_softmax(shape, work, context); };
    cold.push_back(milliseconds(call));
    compiles = context.stats().compiles;
    again.push_back(milliseconds(call));
    onednn::clear_cache();
    peer.push_back(milliseconds([&](const Case& shape) { run_peer(shape, work); }));
  }

  const rowjit::Context context = make_context(1);
  for (std::size_t i = 0; i < shapes.size(); i += 50) {
    Workload sample(shapes[i]);
    require_right(sample, [&] { run_softmax(shapes[i], sample, context); }, "rowjit");
    require_right(sample, [&] { run_peer(shapes[i], sample); }, "oneDNN");
  }
  const auto target = [&](double value) {
    return has_targets ? std::optional(value) : std::nullopt;
  };
  results.insert(
      results.end(),
      {{section, "cold cache", median(cold), "ms"},
       {section, "kernels compiled", static_cast<double>(compiles), ""},
       {section, "the same again", median(again), "ms"},
       {section, "cold over again", median(cold) / median(again), "times", target(kColdTarget)},
       {section, "oneDNN, cold cache", median(peer), "ms"},
       {section, "oneDNN over rowjit", median(peer) / median(cold), "x", target(kPeerTarget)}});
}

}  // namespace

std::vector<CostResult> measure_streams(const Effort& effort) {
  constexpr int kCalls = 5000, kLongest = 8192;
  onednn::set_threads(1);
  std::vector<CostResult> results;
  std::mt19937 generator(1);
  const auto size = [&] { return static_cast<std::int64_t>(1 + generator() % 128); };
  std::vector<Case> shapes(kCalls);
  std::ranges::generate(shapes, [&] { return Case{Op::softmax, size(), size()}; });
  add_stream("stream: 5,000 softmax shapes, up to 128 x 128", shapes, true, effort, results);

  std::vector<double> weights(2048);
  for (std::size_t rank = 0; rank < weights.size(); ++rank) weights[rank] = 1.0 / (rank + 1);
  std::ranges::shuffle(weights, generator);
  std::discrete_distribution<std::int64_t> zipf(weights.begin(), weights.end());
  std::ranges::generate(shapes, [&] { return Case{Op::softmax, size(), 1 + zipf(generator)}; });
  add_stream("stream: 5,000 with Zipf lengths, up to 128 x 2,048", shapes, false, effort, results);

  shapes.clear();
  for (int cols = 1; cols <= kLongest; ++cols) shapes.push_back({Op::softmax, 8, cols});
  add_stream("stream: 8 rows that grow to 8,192", shapes, false, effort, results);
  return results;
}

std::vector<CostResult> measure_scan(const Effort& /*effort*/) {
  rowjit::Config config = make_context(1).config();
  config.cache_capacity = 64;
  const rowjit::Context context(config);
  const Workload work({Op::softmax, 30'000, 50});
  const auto use_hot = [&] {
    const std::uint64_t before = context.stats().compiles;
    for (int round = 0; round < 3; ++round) {
      for (const int cols : {5, 8, 11, 16, 23, 32, 40, 50})
        run_softmax({Op::softmax, 30'000, cols}, work, context);
    }
    return static_cast<double>(context.stats().compiles - before);
  };
  const double hot = use_hot();
  const Stopwatch watch;
  for (int cols = 1; cols <= 10'000; ++cols) run_softmax({Op::softmax, 4, cols}, work, context);
  const char* const section = "scan: 4 rows of 10,000 lengths, a cache of 64";
  return {{section, "time", watch.seconds() * 1e3, "ms"},
          {section, "kernels compiled", static_cast<double>(context.stats().compiles) - hot, ""},
          {section, "hot kernels compiled again", use_hot(), "", 0}};
}

std::vector<CostResult> measure_shared_cache(const Effort& effort) {
  constexpr int kCalls = 200'000;
  const auto time_calls = [](const rowjit::Context& context) {
    const Workload work({Op::softmax, 1, 8});
    const Stopwatch watch;
    for (int call = 0; call < kCalls; ++call) run_softmax(work.problem, work, context);
    return watch.seconds() * 1e9 / kCalls;
  };
  const auto time_both = [&](const rowjit::Context& one, const rowjit::Context& other) {
    std::future<double> beside = std::async(std::launch::async, time_calls, std::cref(other));
    const double own = time_calls(one);
    return (own + beside.get()) / 2;
  };
  // Two busy cores may be slower than one for reasons of their own, so both ways use two.
  const rowjit::Context first = make_context(1), second = make_context(1);
  std::vector<double> shared, apart;
  for (int run = 0; run < 3 * effort.cold_runs; ++run) {
    apart.push_back(time_both(first, second));
    shared.push_back(time_both(first, first));
  }
  const char* const section = "threads: two call one kernel";
  return {{section, "a context each", median(apart), "ns"},
          {section, "one context", median(shared), "ns"},
          {section, "one over two", median(shared) / median(apart), "times", kSharingTarget}};
}

}  // namespace bench
