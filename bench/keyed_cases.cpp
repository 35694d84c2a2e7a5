#include "keyed_cases.hpp"

namespace bench {
namespace {

using workload::Ids;
using workload::KeyedOp;
using Problem = workload::KeyedCase;

// A recommender's two largest batches, and their tables.
constexpr std::int64_t kKeys = 315'805, kEntries = 300'000, kWidth = 128;
constexpr std::int64_t kFewKeys = 70'681, kFewEntries = 100'000, kNarrow = 32;

void add_targets(std::vector<KeyedCase>& cases) {
  const auto add = [&](const char* section, Problem problem, std::optional<double> target = {}) {
    for (const Ids ids : {Ids::zipf, Ids::uniform}) {
      problem.ids = ids;
      cases.push_back({section, problem, target});
    }
  };
  for (const std::int64_t keys : {1033, 10'266, 70'681, 315'805}) {
    add("keys/targets", {KeyedOp::unique, keys, 1, kEntries}, 3.5);
  }
  add("keys/targets", {KeyedOp::unique, kKeys}, 3);
  add("keys/targets", {KeyedOp::dedup_sum, kKeys, kWidth, kEntries}, 1.5);
  add("keys/targets", {KeyedOp::dedup_sum, kFewKeys, kNarrow, kFewEntries}, 2.5);
  for (const KeyedOp op :
       {KeyedOp::segment_sum, KeyedOp::sparse_sgd, KeyedOp::sparse_adagrad, KeyedOp::sparse_adam}) {
    add("keys/updates", {op, kFewKeys, kNarrow, kFewEntries});
    add("keys/updates", {op, kKeys, kWidth, kEntries});
  }
}

void add_large_tables(std::vector<KeyedCase>& cases) {
  for (const KeyedOp op :
       {KeyedOp::unique, KeyedOp::dedup_sum, KeyedOp::sparse_sgd, KeyedOp::sparse_adam}) {
    const std::int64_t width = op == KeyedOp::unique ? 1 : kNarrow;
    cases.push_back({.section = "keys/large-table",
                     .problem = {op, 1000, width, 100'000'000, Ids::uniform, true},
                     .baseline = Problem{op, 1000, width, kEntries, Ids::uniform, true}});
  }
}

void add_patterns(std::vector<KeyedCase>& cases) {
  const auto add = [&](const Problem& uniform, std::initializer_list<Ids> patterns) {
    for (const Ids ids : patterns) {
      Problem problem = uniform;
      problem.ids = ids;
      cases.push_back({"keys/patterns", problem, 2, uniform});
    }
  };
  // Each size has a hash loop of its own.
  for (const std::int64_t keys : {1033, 315'805, 3'000'000}) {
    add({KeyedOp::unique, keys},
        {Ids::times_2_16, Ids::times_2_32, Ids::equal, Ids::sorted, Ids::half});
  }
  add({KeyedOp::unique, kKeys, 1, kEntries}, {Ids::equal, Ids::sorted, Ids::half});
  add({KeyedOp::dedup_sum, kFewKeys, kNarrow}, {Ids::times_2_16, Ids::times_2_32});
  add({KeyedOp::sparse_adam, kFewKeys, kNarrow, kFewEntries}, {Ids::equal, Ids::sorted, Ids::half});
}

void add_scaling(std::vector<KeyedCase>& cases) {
  for (Problem problem : {Problem{KeyedOp::unique, 3000},
                          {KeyedOp::unique, 3000, 1, 0, Ids::zipf},
                          {KeyedOp::unique, 3000, 1, kEntries},
                          {KeyedOp::sparse_adam, 3000, 8, kEntries, Ids::zipf}}) {
    while (problem.keys < 30'000'000) {
      const Problem tenth = problem;
      problem.keys *= 10;
      cases.push_back({"keys/scaling", problem, 15, tenth});
    }
  }
}

void add_threads(std::vector<KeyedCase>& cases) {
  for (const Problem& problem : {Problem{KeyedOp::unique, kKeys, 1, kEntries, Ids::zipf},
                                 {KeyedOp::unique, kKeys},
                                 {KeyedOp::unique, 3'000'000},
                                 {KeyedOp::dedup_sum, kKeys, kWidth, kEntries, Ids::zipf},
                                 {KeyedOp::sparse_adam, kFewKeys, kNarrow, kFewEntries, Ids::zipf},
                                 {KeyedOp::sparse_adam, kKeys, kWidth, kEntries, Ids::zipf},
                                 {KeyedOp::sparse_adam, kKeys, kWidth, kEntries, Ids::half}}) {
    cases.push_back(
        {.section = "keys/two-threads", .problem = problem, .baseline = problem, .threads = 2});
  }
}

}  // namespace

std::vector<KeyedCase> keyed_cases(bool quick) {
  std::vector<KeyedCase> cases;
  add_targets(cases);
  add_large_tables(cases);
  add_patterns(cases);
  add_scaling(cases);
  add_threads(cases);
  if (quick) std::erase_if(cases, [](const KeyedCase& c) { return c.problem.keys > 1'000'000; });
  return cases;
}

}  // namespace bench
