#include "workload/keyed_workload.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <random>
#include <rowjit/prepared.hpp>

namespace workload {
namespace {

using rowjit::DType;

std::int64_t batches_for(const KeyedCase& problem) {
  // Every key of a sparse table costs a page of each array.
  const std::int64_t keys = problem.sparse ? 1 << 15 : 1 << 18;
  return std::max<std::int64_t>(keys / problem.keys, problem.keys < 1'000'000 ? 4 : 1);
}

Array array_if(bool needed, DType dtype, std::int64_t size, int slot) {
  return {dtype, needed ? size : 0, slot, false};
}

Array table_if(bool needed, const KeyedCase& problem, int slot) {
  const std::int64_t size = problem.bound * problem.width;
  if (needed && problem.sparse) return Array::sparse(DType::f32, size, slot);
  Array table = array_if(needed, DType::f32, size, slot);
  std::memset(table.data(), 0, table.bytes());
  return table;
}

// Drawing each value afresh would take longer than timing the case. The period is prime.
void fill_with_noise(std::span<float> values) {
  const std::size_t period = std::min<std::size_t>(values.size(), 100'003);
  std::mt19937 generator(1);
  std::normal_distribution<float> normal;
  std::ranges::generate(values.first(period), [&] { return normal(generator); });
  for (std::size_t i = period; i < values.size(); ++i) values[i] = values[i - period];
}

}  // namespace

KeyedWorkload::KeyedWorkload(const KeyedCase& case_to_fill)
    : problem(case_to_fill),
      batches(batches_for(problem)),
      keys(DType::i64, batches * problem.keys, 1, false),
      rows(array_if(problem.op != KeyedOp::unique, DType::f32, problem.elements(), 2)),
      values(DType::i64, problem.keys, 3, false),
      inverse(DType::i64, problem.keys, 4, false),
      count(DType::i64, 1, 5, false),
      sums(array_if(problem.op != KeyedOp::unique, DType::f32, problem.elements(), 6)),
      table(table_if(is_optimizer(problem.op) || problem.op == KeyedOp::segment_sum, problem, 7)),
      m(table_if(problem.op == KeyedOp::sparse_adam, problem, 8)),
      v(table_if(problem.op == KeyedOp::sparse_adam || problem.op == KeyedOp::sparse_adagrad,
                 problem, 9)) {
  for (std::int64_t batch = 0; batch < batches; ++batch) {
    draw_keys(problem, batch, keys.as<std::int64_t>().subspan(batch * problem.keys, problem.keys));
  }
  fill_with_noise(rows.as<float>());
  if (!problem.sparse) return;
  // No page fault is left for the timed calls.
  for (const Array* array : {&table, &m, &v}) {
    if (array->bytes() == 0) continue;
    for (const std::int64_t key : keys.as<std::int64_t>()) {
      std::ranges::fill(array->as<float>().subspan(key * problem.width, problem.width), 0.0f);
    }
  }
}

std::span<const std::int64_t> KeyedWorkload::keys_of(std::int64_t batch) const {
  return keys.as<std::int64_t>().subspan(batch * problem.keys, problem.keys);
}

std::int64_t KeyedWorkload::take_batch() {
  return std::exchange(next_batch, (next_batch + 1) % batches);
}

std::size_t KeyedWorkload::workspace_bytes(const rowjit::Context& context) const {
  std::size_t bytes = 0;
  with_arguments(0, {}, [&](auto*, const auto& args) {
    bytes = rowjit::workspace_bytes(args, {.context = &context});
  });
  return bytes;
}

Work KeyedWorkload::call(const rowjit::Context& context) {
  const auto words = static_cast<std::int64_t>(workspace_bytes(context) + 7) / 8;
  const auto workspace = std::make_shared<Array>(DType::i64, words, 10, false);
  return [this, workspace, &context, placement = Placement()] {
    with_arguments(take_batch(), placement, [&](auto* op, const auto& args) {
      op(args, {.context = &context, .workspace = workspace->as<std::byte>()});
    });
  };
}

Work KeyedWorkload::copy() {
  if (problem.op != KeyedOp::unique) {
    return [this] { std::memcpy(sums.data(), rows.data(), rows.bytes()); };
  }
  return [this] { std::memcpy(inverse.data(), keys_of(take_batch()).data(), inverse.bytes()); };
}

}  // namespace workload
