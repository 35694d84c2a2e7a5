// Runs each op, checks it against f64 and times it beside a memory copy; then shows the cache at
// work. It fails if a result is wrong.
#include <fmt/format.h>

#include <cstdio>
#include <exception>
#include <rowjit/rowjit.hpp>
#include <string_view>
#include <vector>

#include "runtime/api/info.hpp"
#include "runtime/api/settings.hpp"
#include "workload/family_workload.hpp"
#include "workload/keyed_workload.hpp"
#include "workload/workload.hpp"

namespace {

using rowjit::DType;
using workload::Case;
using workload::FamilyCase;
using workload::FamilyOp;
using workload::KeyedCase;
using workload::KeyedOp;
using workload::Op;
using workload::With;

std::vector<Case> cases() {
  std::vector<Case> list;
  list.reserve(workload::kOps.size());
  for (const Op op : workload::kOps) list.push_back({op, 256, 768});
  list.insert(list.end(), {{Op::layer_norm, 256, 768, 1, DType::bf16},
                           {Op::rms_norm, 256, 768, 1, DType::f16},
                           {Op::layer_norm, 16384, 16},
                           {Op::softmax, 16384, 8},
                           {Op::softmax, 16, 100, 100},
                           {Op::softmax, 4, 50257}});
  return list;
}

constexpr FamilyCase kFamilyCases[] = {
    {FamilyOp::add_layer_norm, 256, 768},
    {FamilyOp::add_rms_norm, 256, 768},
    {FamilyOp::group_norm, 2, 1024, With::nothing, 128},
    {FamilyOp::l2_normalize, 256, 768},
    {FamilyOp::softmax, 512, 512, With::mask},
    {FamilyOp::softmax, 512, 512, With::causal},
    {FamilyOp::cross_entropy, 4, 50257, With::metrics, 5},
    {FamilyOp::top_k, 4, 50257, With::nothing, 50},
    {FamilyOp::top_k, 16384, 8, With::nothing, 2},
    {FamilyOp::argmax, 4, 50257},
    {FamilyOp::in_top_k, 4, 50257, With::nothing, 5},
};

std::vector<KeyedCase> keyed_cases() {
  constexpr std::int64_t kKeys = 10'000, kEntries = 20'000;
  std::vector<KeyedCase> list = {{KeyedOp::unique, kKeys}};
  for (const KeyedOp op : workload::kKeyedOps) {
    list.push_back({op, kKeys, op == KeyedOp::unique ? 1 : 32, kEntries, workload::Ids::zipf});
  }
  return list;
}

template <class Workload>
bool show(Workload work, const rowjit::Context& context) {
  const workload::Work call = work.call(context);
  const auto seconds = workload::time_in_turns({call, work.copy()}, {.seconds = 0.15});
  const double error = work.error_of(call);
  const bool right = error <= work.tolerance();
  const double per_element = 1e9 / static_cast<double>(work.problem.elements());
  fmt::print("{:<38} {:>8.1e} {:>10.3f} {:>10.3f} {:>8.1f}x{}\n", name_of(work.problem), error,
             seconds[0] * per_element, seconds[1] * per_element, seconds[0] / seconds[1],
             right ? "" : "  WRONG");
  std::fflush(stdout);
  return right;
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
  for (const Case& problem : cases()) right &= show(workload::Workload(problem), context);
  for (const FamilyCase& problem : kFamilyCases) {
    right &= show(workload::FamilyWorkload(problem), context);
  }
  fmt::print("\nkeys x width, of how many ids\n");
  for (const KeyedCase& problem : keyed_cases()) {
    right &= show(workload::KeyedWorkload(problem), context);
  }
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
