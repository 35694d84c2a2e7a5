#include "keyed_peers.hpp"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <memory_resource>

// The loops over rows use the widest vectors that the machine has, as under -march=native.
#ifdef __x86_64__
#define VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORIZED
#endif

namespace bench {
namespace {

using workload::Array;
using workload::KeyedOp;
using workload::KeyedWorkload;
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

VECTORIZED void update(const KeyedWorkload& work, Keys keys) {
  using workload::kBetas;
  constexpr auto kRate = static_cast<float>(workload::kLearningRate);
  constexpr auto kEps = static_cast<float>(workload::kOptimizerEps);
  constexpr auto kNew1 = static_cast<float>(1 - kBetas[0]);
  constexpr auto kNew2 = static_cast<float>(1 - kBetas[1]);
  const auto size = static_cast<float>(kRate * std::sqrt(1 - std::pow(kBetas[1], workload::kStep)) /
                                       (1 - std::pow(kBetas[0], workload::kStep)));
  const KeyedOp op = work.problem.op;
  const std::int64_t width = work.problem.width;
  const auto row = [width](const Array& array, std::int64_t index) {
    return static_cast<float*>(array.data()) + index * width;
  };

  for (std::int64_t slot = 0; slot < std::ssize(keys); ++slot) {
    const std::int64_t ahead = keys[std::min(slot + kRowsAhead, std::ssize(keys) - 1)];
    for (const Array* array : {&work.table, &work.m, &work.v}) {
      if (array->bytes() != 0) prefetch(row(*array, ahead), width);
    }
    const float* const g = row(work.sums, slot);
    float* const weight = row(work.table, keys[slot]);
    if (op == KeyedOp::segment_sum) {
      std::copy_n(g, width, weight);
    } else if (op == KeyedOp::sparse_sgd) {
#pragma omp simd
      for (std::int64_t col = 0; col < width; ++col) weight[col] -= kRate * g[col];
    } else if (op == KeyedOp::sparse_adagrad) {
      float* const state = row(work.v, keys[slot]);
#pragma omp simd
      for (std::int64_t col = 0; col < width; ++col) {
        state[col] += g[col] * g[col];
        weight[col] -= kRate * g[col] / (std::sqrt(state[col]) + kEps);
      }
    } else {
      float* const m = row(work.m, keys[slot]);
      float* const v = row(work.v, keys[slot]);
#pragma omp simd
      for (std::int64_t col = 0; col < width; ++col) {
        m[col] += kNew1 * (g[col] - m[col]);
        v[col] += kNew2 * (g[col] * g[col] - v[col]);
        weight[col] -= size * m[col] / (std::sqrt(v[col]) + kEps);
      }
    }
  }
}

/// Whatever follows the sums.
void finish(KeyedWorkload& work, std::int64_t distinct) {
  work.count.as<std::int64_t>()[0] = distinct;
  if (work.table.bytes() == 0) return;
  if (work.problem.op == KeyedOp::segment_sum)
    std::memset(work.table.data(), 0, work.table.bytes());
  update(work, work.values.as<std::int64_t>().first(distinct));
}

}  // namespace

workload::Work map_peer(KeyedWorkload& work) {
  using Map = absl::flat_hash_map<
      std::int64_t, std::int64_t, absl::Hash<std::int64_t>, std::equal_to<>,
      std::pmr::polymorphic_allocator<std::pair<const std::int64_t, std::int64_t>>>;
  const workload::KeyedCase& problem = work.problem;
  const std::int64_t most = problem.bound ? std::min(problem.keys, problem.bound) : problem.keys;
  // Clearing a large map frees its memory, so each call reserves from the same warm arena instead.
  const auto arena = std::make_shared<Array>(rowjit::DType::i64, 6 * most + 64, 11, false);
  return [&work, most, arena] {
    const Keys keys = work.keys_of(work.take_batch());
    const auto values = work.values.as<std::int64_t>(), inverse = work.inverse.as<std::int64_t>();
    std::pmr::monotonic_buffer_resource memory(arena->data(), arena->bytes());
    Map slots{Map::allocator_type(&memory)};
    slots.reserve(most);
    std::int64_t distinct = 0;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const auto [entry, added] = slots.try_emplace(keys[i], distinct);
      if (added) values[distinct++] = keys[i];
      inverse[i] = entry->second;
    }
    if (work.problem.op != KeyedOp::unique) {
      sum_by_slot(inverse, work.rows.as<float>().data(), work.problem.width,
                  work.sums.as<float>().data());
    }
    finish(work, distinct);
  };
}

workload::Work sort_peer(KeyedWorkload& work) {
  return [&work, members = std::vector<Member>(work.problem.keys)]() mutable {
    const Keys keys = work.keys_of(work.take_batch());
    const auto values = work.values.as<std::int64_t>(), inverse = work.inverse.as<std::int64_t>();
    const bool has_rows = work.problem.op != KeyedOp::unique;
    for (std::int64_t i = 0; i < std::ssize(keys); ++i) members[i] = {keys[i], i};
    std::ranges::sort(members, {}, &Member::key);
    std::int64_t distinct = 0;
    for (const auto [key, position] : members) {
      if (distinct == 0 || values[distinct - 1] != key) values[distinct++] = key;
      if (!has_rows) inverse[position] = distinct - 1;
    }
    if (has_rows) {
      sum_runs(members, work.rows.as<float>().data(), work.problem.width,
               work.sums.as<float>().data());
    }
    finish(work, distinct);
  };
}

}  // namespace bench
