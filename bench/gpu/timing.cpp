#include "timing.hpp"

#include <algorithm>

#include "device_workload.hpp"
#include "parallel.hpp"
#include "runtime/cuda/tooling.hpp"

namespace bench {
namespace {

using rowjit::DType;
using workload::Case;
using workload::Op;

// 256 MB in bf16. The largest L2 caches hold about 100 MB.
constexpr std::int64_t kLargeElements = std::int64_t{1} << 27;
constexpr std::int64_t kTileElements = std::int64_t{1} << 21;

// Those of the CPU's table. Most fit a GPU's L2, and the smallest show the cost of a launch.
std::vector<Case> small_shapes(Op op) {
  if (op == Op::layer_norm || op == Op::layer_norm_backward) {
    return {{op, 64, 768},     {op, 4096, 512}, {op, 4096, 1024},
            {op, 1024, 32768}, {op, 1600, 100}, {op, 65536, 16}};
  }
  if (op != Op::softmax) return {{op, 1600, 100}, {op, 4096, 1024}};
  return {{op, 1600, 100}, {op, 16, 100, 100}, {op, 65536, 8}, {op, 4096, 1024}, {op, 64, 32768}};
}

std::vector<Case> large_shapes(Op op) {
  std::vector<Case> shapes;
  for (const std::int64_t cols : {128, 1024, 4096, 16384, 32768}) {
    shapes.push_back({op, kLargeElements / cols, cols});
  }
  if (op == Op::layer_norm || op == Op::softmax) shapes.push_back({op, 2048, 50257});
  if (!is_norm(op)) shapes.push_back({op, kLargeElements / 128 / 1024, 128, 1024});
  return shapes;
}

Case with_few_rows(Case problem) {
  problem.rows = std::min<std::int64_t>(problem.rows, 2);
  problem.inner = std::min<std::int64_t>(problem.inner, 40);
  return problem;
}

rowjit::Context make_context(rowjit::Specialize specialize) {
  return rowjit::Context({.specialize = specialize,
                          .cache_bytes = std::size_t{1} << 30,
                          .verbose = rowjit::default_context().config().verbose});
}

}  // namespace

std::vector<TimedCase> timed_cases() {
  std::vector<TimedCase> cases;
  for (const bool beyond_cache : {true, false}) {
    for (const Op op : workload::kOps) {
      for (const DType dtype : {DType::f32, DType::bf16}) {
        for (Case problem : beyond_cache ? large_shapes(op) : small_shapes(op)) {
          problem.dtype = dtype;
          cases.push_back({problem, beyond_cache});
        }
      }
    }
  }
  return cases;
}

std::optional<double> TimedResult::of_copy() const {
  if (!times) return std::nullopt;
  return (static_cast<double>(bytes) / times->exact_kernel) /
         (2 * static_cast<double>(copied_bytes) / times->copy);
}

std::optional<bool> TimedResult::met() const {
  if (!times || !source.beyond_cache) return std::nullopt;
  return right && of_copy() >= kBandwidthTarget;
}

GpuTimer::GpuTimer(bool simulated, bool quick)
    : simulated_(simulated),
      replays_(simulated ? 1 : (quick ? 3 : 11)),
      exact_(make_context(rowjit::Specialize::always)),
      classes_(make_context(rowjit::Specialize::never)) {}

void GpuTimer::compile(const std::vector<TimedCase>& cases) const {
  for_each_in_parallel(cases.size(), [&](std::size_t index) {
    DeviceWorkload work(with_few_rows(cases[index].problem), 1);
    for (const rowjit::Context* context : {&classes_, &exact_}) {
      work.prepare(*context);
      work.enqueue(*context, nullptr);
      work.wait();
    }
  });
}

double GpuTimer::time(const std::function<void(void* stream)>& enqueue) const {
  const auto several = [&](void* stream) {
    for (int call = 0; call < calls_in_graph(); ++call) enqueue(stream);
  };
  return workload::median(rowjit::runtime::gpu_time(0, replays_, several)) / calls_in_graph();
}

TimedResult GpuTimer::measure(TimedCase source) const {
  if (simulated_) source.problem = with_few_rows(source.problem);
  Case tile = source.problem;
  while (tile.rows % 2 == 0 && (simulated_ || tile.elements() > kTileElements)) tile.rows /= 2;
  DeviceWorkload work(tile, source.problem.rows / tile.rows);
  TimedResult result = {source, work.row_bytes() + work.column_bytes(),
                        static_cast<std::size_t>(source.problem.elements() * size_of(tile.dtype))};
  for (const rowjit::Context* context : {&classes_, &exact_}) {
    work.prepare(*context);
    result.error = std::max(result.error, work.error(*context));
  }
  result.right = result.error <= work.tolerance();

  const Times times = {time([&](void* stream) { work.enqueue(exact_, stream); }),
                       time([&](void* stream) { work.enqueue(classes_, stream); }),
                       time([&](void* stream) { work.enqueue_copy(stream); })};
  if (!simulated_) result.times = times;
  return result;
}

}  // namespace bench
