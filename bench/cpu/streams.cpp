// The cache, under sizes that vary and threads that share it.
#include <algorithm>
#include <future>
#include <random>
#include <rowjit/rowjit.hpp>

#include "bench/cpu/measure.hpp"
#include "bench/cpu/onednn.hpp"

namespace bench {
namespace {

using rowjit::Dims;
using rowjit::DType;

/// Memory for softmaxes of any shape that has no more elements than its own. Those of three axes
/// are a decoder's, and causal.
class Softmaxes {
 public:
  explicit Softmaxes(const Dims& shape)
      : work({.op = "softmax", .shape = shape, .options = {{"causal", shape.size() == 3}}}),
        x_(work.calls()[0].tensors["x"].data()),
        y_(work.calls()[0].tensors["y"].data()) {}

  void run(const Dims& shape, const rowjit::Context& context) const {
    rowjit::softmax(
        {.x = {x_, DType::f32, shape}, .y = {y_, DType::f32, shape}, .causal = shape.size() == 3},
        {.context = &context});
  }

  // A primitive is for one shape, so here making it is part of the call.
  void run_peer(const Dims& shape) const {
    const rowjit::Tensor x(x_, DType::f32, shape), y(y_, DType::f32, shape);
    onednn::make({"softmax", {}, {{"x", x}, {"y", y}}}).value().call();
  }

  cases::Workload work;

 private:
  void* x_;
  void* y_;
};

std::vector<Dims> shapes_of(const std::string& stream) {
  std::vector<Dims> shapes;
  if (stream == "growing" || stream == "causal") {
    for (std::int64_t cols = 1; cols <= (stream == "causal" ? 4096 : 8192); ++cols)
      shapes.push_back(stream == "causal" ? Dims{32, 1, cols} : Dims{8, cols});
    return shapes;
  }
  shapes.resize(5000);
  std::mt19937 generator(1);
  const auto size = [&] { return static_cast<std::int64_t>(1 + generator() % 128); };
  std::ranges::generate(shapes, [&] { return Dims{size(), size()}; });
  if (stream == "random") return shapes;

  std::vector<double> weights(2048);
  for (std::size_t rank = 0; rank < weights.size(); ++rank) weights[rank] = 1.0 / (rank + 1);
  std::ranges::shuffle(weights, generator);
  std::discrete_distribution<std::int64_t> zipf(weights.begin(), weights.end());
  std::ranges::generate(shapes, [&] { return Dims{size(), 1 + zipf(generator)}; });
  return shapes;
}

}  // namespace

Json measure_stream(const Json& request, const Effort& effort) {
  const std::vector<Dims> shapes = shapes_of(request.at("shapes"));
  const bool has_peer = shapes[0].size() == 2;
  const Softmaxes memory(std::ranges::max(shapes, {}, cases::element_count));
  const auto milliseconds = [&](const auto& call) {
    const Stopwatch watch;
    for (const Dims& shape : shapes) call(shape);
    return watch.seconds() * 1e3;
  };
  onednn::set_threads(1);
  std::vector<double> cold, warm, peer;
  std::uint64_t compiles = 0;
  for (int run = 0; run < effort.cold_runs; ++run) {
    const rowjit::Context context = make_context(1);
    const auto call = [&](const Dims& shape) { memory.run(shape, context); };
    cold.push_back(milliseconds(call));
    compiles = context.stats().compiles;
    warm.push_back(milliseconds(call));
    onednn::clear_cache();
    if (has_peer) peer.push_back(milliseconds([&](const Dims& shape) { memory.run_peer(shape); }));
  }

  const rowjit::Context context = make_context(1);
  for (auto i = std::ssize(shapes) - 1; i >= 0; i -= 50) {
    Softmaxes sample(shapes[i]);
    require_right(sample.work, [&] { sample.run(shapes[i], context); }, Held::to_bounds);
    if (has_peer) require_right(sample.work, [&] { sample.run_peer(shapes[i]); }, Held::near);
  }
  Json figures = {{"compiles", compiles},
                  {"cold ms", median(cold)},
                  {"warm ms", median(warm)},
                  {"cold / warm", median(cold) / median(warm)}};
  if (has_peer)
    figures.update({{"oneDNN ms", median(peer)}, {"ratio", median(peer) / median(cold)}});
  return {{"figures", figures}};
}

Json measure_scan(const Json& /*request*/, const Effort& /*effort*/) {
  rowjit::Config config = make_context(1).config();
  config.cache_capacity = 64;
  const rowjit::Context context(config);
  const Softmaxes memory({30'000, 50});
  const auto use_hot = [&] {
    const std::uint64_t before = context.stats().compiles;
    for (int round = 0; round < 3; ++round) {
      for (const int cols : {5, 8, 11, 16, 23, 32, 40, 50}) memory.run({30'000, cols}, context);
    }
    return context.stats().compiles - before;
  };
  const std::uint64_t hot = use_hot();
  const Stopwatch watch;
  for (int cols = 1; cols <= 10'000; ++cols) memory.run({4, cols}, context);
  Json figures = {{"ms", watch.seconds() * 1e3}, {"compiles", context.stats().compiles - hot}};
  figures["hot compiled again"] = use_hot();
  return {{"figures", figures}};
}

Json measure_shared_cache(const Json& /*request*/, const Effort& effort) {
  constexpr int kCalls = 200'000;
  const auto time_calls = [](const rowjit::Context& context) {
    const Dims shape = {1, 8};
    const Softmaxes memory(shape);
    const Stopwatch watch;
    for (int call = 0; call < kCalls; ++call) memory.run(shape, context);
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
  return {{"figures",
           {{"two contexts ns", median(apart)},
            {"one context ns", median(shared)},
            {"one / two", median(shared) / median(apart)}}}};
}

}  // namespace bench
