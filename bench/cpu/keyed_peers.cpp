#include "bench/cpu/keyed_peers.hpp"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory_resource>
#include <stdexcept>
#include <unordered_map>
#include <vector>

// It calls polymorphic_allocator::destroy, which some versions of libstdc++ deprecate.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <boost/unordered/unordered_flat_map.hpp>
#pragma GCC diagnostic pop

// The loops over rows use the widest vectors that the machine has, as under -march=native.
#ifdef __x86_64__
#define VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORIZED
#endif

namespace bench {
namespace {

using Keys = std::span<const std::int64_t>;

struct Member {
  std::int64_t key;
  std::int64_t position;
};

constexpr std::int64_t kRowsAhead = 8;

[[gnu::always_inline]] inline void prefetch(const float* row, std::int64_t width) {
  for (std::int64_t col = 0; col < width; col += 16) __builtin_prefetch(row + col);
}

[[gnu::always_inline]] inline void accumulate(float* __restrict sum, const float* __restrict row,
                                              std::int64_t width, bool first) {
  if (first) {
    for (std::int64_t col = 0; col < width; ++col) sum[col] = 0.0f + row[col];
  } else {
    for (std::int64_t col = 0; col < width; ++col) sum[col] += row[col];
  }
}

/// Slots are numbered as they first appear, so no sum needs clearing.
VECTORIZED void sum_by_slot(Keys slots, const float* rows, std::int64_t width, float* sums) {
  std::int64_t seen = 0;
  for (std::int64_t i = 0; i < std::ssize(slots); ++i) {
    if (i + kRowsAhead < std::ssize(slots)) prefetch(sums + slots[i + kRowsAhead] * width, width);
    const bool first = slots[i] == seen;
    accumulate(sums + slots[i] * width, rows + i * width, width, first);
    seen += first;
  }
}

VECTORIZED void sum_runs(std::span<const Member> members, const float* rows, std::int64_t width,
                         float* sums) {
  std::int64_t slot = -1;
  for (std::int64_t i = 0; i < std::ssize(members); ++i) {
    if (i + kRowsAhead < std::ssize(members)) {
      prefetch(rows + members[i + kRowsAhead].position * width, width);
    }
    const bool first = i == 0 || members[i].key != members[i - 1].key;
    slot += first;
    accumulate(sums + slot * width, rows + members[i].position * width, width, first);
  }
}

/// What follows the sums.
enum class Update : std::uint8_t { none, store, sgd, adagrad, adam };

/// The tensors of a call. Where the op has no output for a step's result, that goes to scratch.
struct Buffers {
  explicit Buffers(const cases::Workload& work) {
    const cases::Problem& problem = work.problem();
    const auto& tensors = work.calls()[0].tensors;
    const auto find = [&]<class T>(T*& pointer, std::initializer_list<std::string_view> names,
                                   std::int64_t otherwise = 0) {
      for (const std::string_view name : names) {
        if (tensors.contains(name)) pointer = static_cast<T*>(tensors[name].data());
      }
      if (pointer == nullptr && otherwise > 0)
        pointer = scratch.emplace_back(otherwise * sizeof(T)).template as<T>().data();
    };
    for (const cases::Operand& operand : problem.operands) {
      if (operand.dtype != rowjit::DType::f32 && operand.dtype != rowjit::DType::i64)
        throw std::invalid_argument("the peers on keys take only f32 and i64");
    }
    for (const cases::Call& call : work.calls()) {
      const void* const first = call.tensors[problem.keys_name()].data();
      batches.emplace_back(static_cast<const std::int64_t*>(first), problem.rows());
    }
    width = problem.cols();
    entries = problem.entries();
    find(rows, {"rows", "grads"});
    find(values, {"values", "unique_keys"}, problem.rows());
    find(inverse, {"inverse"}, problem.rows());
    find(count, {"count"}, 1);
    find(table, {"table"});
    find(m, {"m"});
    find(v, {"v", "state"});
    if (table != nullptr) {
      update = m != nullptr ? Update::adam : v != nullptr ? Update::adagrad : Update::sgd;
      rate = static_cast<float>(problem.number("lr"));
    }
    if (v != nullptr) eps = static_cast<float>(problem.number("eps"));
    if (m != nullptr) {
      const double beta1 = problem.number("beta1"), beta2 = problem.number("beta2");
      const double step = problem.number("step");
      rate *=
          static_cast<float>(std::sqrt(1 - std::pow(beta2, step)) / (1 - std::pow(beta1, step)));
      new1 = static_cast<float>(1 - beta1), new2 = static_cast<float>(1 - beta2);
    }
    if (problem.has("sums") && problem.at("sums").span == cases::Span::entry) {
      update = Update::store;
      find(table, {"sums"});
      find(sums, {}, problem.rows() * width);
    } else if (rows != nullptr) {
      find(sums, {"sums"}, problem.rows() * width);
    }
  }

  std::vector<Scratch> scratch;
  std::vector<Keys> batches;
  std::int64_t width, entries;
  std::int64_t *values = nullptr, *inverse = nullptr, *count = nullptr;
  float *rows = nullptr, *sums = nullptr, *table = nullptr, *m = nullptr, *v = nullptr;
  Update update = Update::none;
  float rate = 0, eps = 0, new1 = 0, new2 = 0;
};

VECTORIZED void update_table(const Buffers& buffers, Keys keys) {
  const std::int64_t width = buffers.width;
  const float rate = buffers.rate, eps = buffers.eps, new1 = buffers.new1, new2 = buffers.new2;
  for (std::int64_t slot = 0; slot < std::ssize(keys); ++slot) {
    const std::int64_t ahead = keys[std::min(slot + kRowsAhead, std::ssize(keys) - 1)];
    for (const float* array : {buffers.table, buffers.m, buffers.v}) {
      if (array != nullptr) prefetch(array + ahead * width, width);
    }
    const float* const g = buffers.sums + slot * width;
    float* const weight = buffers.table + keys[slot] * width;
    if (buffers.update == Update::store) {
      std::copy_n(g, width, weight);
    } else if (buffers.update == Update::sgd) {
#pragma omp simd
      for (std::int64_t col = 0; col < width; ++col) weight[col] -= rate * g[col];
    } else if (buffers.update == Update::adagrad) {
      float* const state = buffers.v + keys[slot] * width;
#pragma omp simd
      for (std::int64_t col = 0; col < width; ++col) {
        state[col] += g[col] * g[col];
        weight[col] -= rate * g[col] / (std::sqrt(state[col]) + eps);
      }
    } else {
      float* const m = buffers.m + keys[slot] * width;
      float* const v = buffers.v + keys[slot] * width;
#pragma omp simd
      for (std::int64_t col = 0; col < width; ++col) {
        m[col] += new1 * (g[col] - m[col]);
        v[col] += new2 * (g[col] * g[col] - v[col]);
        weight[col] -= rate * m[col] / (std::sqrt(v[col]) + eps);
      }
    }
  }
}

void finish(const Buffers& buffers, std::int64_t distinct) {
  *buffers.count = distinct;
  if (buffers.update == Update::store)
    std::memset(buffers.table, 0, buffers.entries * buffers.width * sizeof(float));
  if (buffers.update != Update::none) update_table(buffers, Keys(buffers.values, distinct));
}

bool is_sorted(const cases::Problem& problem) { return problem.options.get("sorted").integer != 0; }

/// Puts the distinct keys in the order in which they first appear, with -1 after the last. Results
/// that are not a reordering of those stay as they are.
void put_in_order(const cases::Problem& problem, cases::Results& results) {
  cases::Integers& values = results.integers[problem.has("values") ? "values" : "unique_keys"];
  std::unordered_map<std::int64_t, std::int64_t> numbers;
  for (const std::int64_t key : problem.keys()) numbers.try_emplace(key, numbers.size());
  const cases::Integers given(values.begin(), values.begin() + std::ssize(numbers));
  if (!std::ranges::all_of(given, [&](std::int64_t key) { return numbers.contains(key); })) return;

  std::ranges::fill(values, -1);
  for (const std::int64_t key : given) values[numbers[key]] = key;
  if (problem.has("inverse")) {
    for (std::int64_t& slot : results.integers["inverse"])
      slot = slot >= 0 && slot < std::ssize(given) ? numbers[given[slot]] : -1;
  }
  if (!problem.has("sums")) return;
  cases::Values& sums = results["sums"];
  const std::int64_t width = problem.cols();
  const cases::Values unordered(sums.begin(), sums.begin() + std::ssize(given) * width);
  for (std::int64_t slot = 0; slot < std::ssize(given); ++slot)
    std::copy_n(&unordered[slot * width], width, &sums[numbers[given[slot]] * width]);
}

/// What follows the numbering of the keys.
void sum_and_finish(const Buffers& buffers, Keys keys, std::int64_t distinct) {
  if (buffers.rows != nullptr)
    sum_by_slot({buffers.inverse, keys.size()}, buffers.rows, buffers.width, buffers.sums);
  finish(buffers, distinct);
}

using Allocator = std::pmr::polymorphic_allocator<std::pair<const std::int64_t, std::int64_t>>;
using AbseilMap = absl::flat_hash_map<std::int64_t, std::int64_t, absl::Hash<std::int64_t>,
                                      std::equal_to<>, Allocator>;
using BoostMap = boost::unordered_flat_map<std::int64_t, std::int64_t, boost::hash<std::int64_t>,
                                           std::equal_to<>, Allocator>;

template <class Map>
Work map_peer(cases::Workload& work) {
  const std::int64_t count = work.problem().rows(), bound = work.problem().entries();
  const std::int64_t most = bound != 0 ? std::min(count, bound) : count;
  // Clearing a large map frees its memory, so each call reserves from the same warm arena instead.
  const Scratch arena((6 * most + 64) * sizeof(std::int64_t));
  return [&work, most, arena, buffers = Buffers(work)] {
    const Keys keys = buffers.batches[work.take_turn()];
    std::int64_t *const values = buffers.values, *const inverse = buffers.inverse;
    const std::span<std::byte> bytes = arena.as<std::byte>();
    std::pmr::monotonic_buffer_resource memory(bytes.data(), bytes.size());
    Map slots{Allocator(&memory)};
    slots.reserve(most);
    std::int64_t distinct = 0;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const auto [entry, added] = slots.try_emplace(keys[i], distinct);
      if (added) values[distinct++] = keys[i];
      inverse[i] = entry->second;
    }
    sum_and_finish(buffers, keys, distinct);
  };
}

Work direct_peer(cases::Workload& work) {
  const Scratch table(work.problem().entries() * sizeof(std::int32_t));
  return [&work, table, buffers = Buffers(work)] {
    const Keys keys = buffers.batches[work.take_turn()];
    std::int64_t *const values = buffers.values, *const inverse = buffers.inverse;
    // One more than each key's slot, or 0. A call clears those that it set.
    std::int32_t* const slots = table.as<std::int32_t>().data();
    std::int32_t distinct = 0;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      std::int32_t& slot = slots[keys[i]];
      if (slot == 0) {
        values[distinct] = keys[i];
        slot = ++distinct;
      }
      inverse[i] = slot - 1;
    }
    for (const std::int64_t key : Keys(values, distinct)) slots[key] = 0;
    sum_and_finish(buffers, keys, distinct);
  };
}

VECTORIZED void add_rows(const Buffers& buffers, Keys keys, float factor) {
  const std::int64_t width = buffers.width;
  const float* __restrict const rows = buffers.rows;
  float* __restrict const table = buffers.table;
  if (width == 1) {
    for (std::int64_t i = 0; i < std::ssize(keys); ++i) table[keys[i]] += factor * rows[i];
    return;
  }
  for (std::int64_t i = 0; i < std::ssize(keys); ++i) {
    for (std::int64_t col = 0; col < width; ++col)
      table[keys[i] * width + col] += factor * rows[i * width + col];
  }
}

Work loop_peer(cases::Workload& work) {
  return [&work, buffers = Buffers(work)] {
    const bool is_sum = buffers.update == Update::store;
    if (is_sum) std::memset(buffers.table, 0, buffers.entries * buffers.width * sizeof(float));
    add_rows(buffers, buffers.batches[work.take_turn()], is_sum ? 1 : -buffers.rate);
  };
}

}  // namespace

std::vector<KeyedPeer> keyed_peers(cases::Workload& work) {
  const cases::Problem& problem = work.problem();
  if (is_sorted(problem)) return {};
  std::vector<KeyedPeer> peers = {{"Abseil", map_peer<AbseilMap>(work)},
                                  {"Boost", map_peer<BoostMap>(work)}};
  // The ops that give no count have a table, which bounds their keys.
  const bool is_bounded = problem.options.contains("key_bound") || !problem.has("count");
  if (is_bounded && problem.entries() > 0) peers.push_back({"direct", direct_peer(work)});
  if (problem.op() == "segment_sum" || problem.op() == "sparse_sgd")
    peers.push_back({"loop", loop_peer(work)});
  return peers;
}

Work sort_peer(cases::Workload& work) {
  std::vector<Member> pairs(work.problem().rows());
  return [&work, buffers = Buffers(work), members = std::move(pairs)]() mutable {
    const Keys keys = buffers.batches[work.take_turn()];
    std::int64_t *const values = buffers.values, *const inverse = buffers.inverse;
    const bool has_rows = buffers.rows != nullptr;
    for (std::int64_t i = 0; i < std::ssize(keys); ++i) members[i] = {keys[i], i};
    std::ranges::sort(members, {}, &Member::key);
    std::int64_t distinct = 0;
    for (const auto [key, position] : members) {
      if (distinct == 0 || values[distinct - 1] != key) values[distinct++] = key;
      if (!has_rows) inverse[position] = distinct - 1;
    }
    if (has_rows) sum_runs(members, buffers.rows, buffers.width, buffers.sums);
    finish(buffers, distinct);
  };
}

cases::Verdict verdict_on_peer(cases::Workload& work, const Work& call) {
  const cases::Problem& problem = work.problem();
  cases::Results results = work.results_of(call);
  if (problem.is_keyed() && problem.has("count") && !is_sorted(problem))
    put_in_order(problem, results);
  return verdict_of(problem, results);
}

}  // namespace bench
