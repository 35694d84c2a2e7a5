#pragma once

#include <array>
#include <cstddef>
#include <rowjit/ops.hpp>
#include <span>
#include <vector>

#include "workload/arguments.hpp"
#include "workload/array.hpp"
#include "workload/keyed_case.hpp"
#include "workload/timing.hpp"

namespace workload {

inline constexpr double kLearningRate = 0.125;
inline constexpr double kStep = 10;
inline constexpr std::array kBetas = {0.9, 0.999};
inline constexpr double kOptimizerEps = 1e-8;

/// The buffers of one case on keys. Calls take turns among batches of keys, so that the branch
/// predictor cannot learn them.
struct KeyedWorkload {
  /// What order a contender gives its distinct keys in.
  enum class Order : std::uint8_t { first_seen, any };

  explicit KeyedWorkload(const KeyedCase& case_to_fill);

  [[nodiscard]] std::span<const std::int64_t> keys_of(std::int64_t batch) const;
  /// A contender asks for this once a call.
  std::int64_t take_batch();

  [[nodiscard]] std::size_t workspace_bytes(const rowjit::Context& context) const;

  /// The op, through the ordinary API and with a workspace of its own. Both arguments must outlive
  /// the result.
  Work call(const rowjit::Context& context);

  /// A memcpy of the rows, or for `unique` of the keys.
  Work copy();

  /// Runs `work` once, and gives the largest relative error of its results against f64. It is
  /// infinite if an integer is wrong.
  double error_of(const Work& work, Order order = Order::first_seen);

  /// The error above which a result is wrong, not just rounded.
  static double tolerance() { return 1e-4; }

  /// Calls `visit` with the op's function and its arguments.
  template <class Visit>
  void with_arguments(std::int64_t batch, const Placement& placement, const Visit& visit) const;

  KeyedCase problem;
  std::int64_t batches;
  std::int64_t next_batch = 0;
  Array keys;  ///< All the batches.
  Array rows;
  Array values;  ///< The distinct keys.
  Array inverse;
  Array count;
  Array sums;   ///< [keys, width]. For an optimizer, only the peers and the copy write it.
  Array table;  ///< For segment_sum, its sums.
  Array m;
  Array v;  ///< For Adagrad, its state.
};

template <class Visit>
void KeyedWorkload::with_arguments(std::int64_t batch, const Placement& placement,
                                   const Visit& visit) const {
  const std::int64_t n = problem.keys;
  const auto integers = [&](const Array& array, std::int64_t size, std::int64_t first = 0) {
    return rowjit::Tensor(static_cast<std::int64_t*>(placement.address(array)) + first, {size}, {},
                          placement.device);
  };
  const auto floats = [&](const Array& array, std::int64_t size) {
    return rowjit::Tensor(static_cast<float*>(placement.address(array)), {size, problem.width}, {},
                          placement.device);
  };
  const auto entries = [&](const Array& array) { return floats(array, problem.bound); };
  const rowjit::Tensor ids = integers(keys, n, batch * n);
  const auto bound = problem.bound ? std::optional(problem.bound) : std::nullopt;

  switch (problem.op) {
    case KeyedOp::unique:
      return visit(rowjit::unique, rowjit::UniqueArgs{.keys = ids,
                                                      .values = integers(values, n),
                                                      .inverse = integers(inverse, n),
                                                      .count = integers(count, 1),
                                                      .key_bound = bound});
    case KeyedOp::segment_sum:
      return visit(
          rowjit::segment_sum,
          rowjit::SegmentSumArgs{.rows = floats(rows, n), .ids = ids, .sums = entries(table)});
    case KeyedOp::dedup_sum:
      return visit(rowjit::dedup_sum, rowjit::DedupSumArgs{.keys = ids,
                                                           .rows = floats(rows, n),
                                                           .unique_keys = integers(values, n),
                                                           .sums = floats(sums, n),
                                                           .count = integers(count, 1),
                                                           .key_bound = bound});
    case KeyedOp::sparse_sgd:
      return visit(
          rowjit::sparse_sgd,
          rowjit::SparseSgdArgs{
              .table = entries(table), .keys = ids, .grads = floats(rows, n), .lr = kLearningRate});
    case KeyedOp::sparse_adagrad:
      return visit(rowjit::sparse_adagrad, rowjit::SparseAdagradArgs{.table = entries(table),
                                                                     .state = entries(v),
                                                                     .keys = ids,
                                                                     .grads = floats(rows, n),
                                                                     .lr = kLearningRate,
                                                                     .eps = kOptimizerEps});
    case KeyedOp::sparse_adam:
      return visit(rowjit::sparse_adam, rowjit::SparseAdamArgs{.table = entries(table),
                                                               .m = entries(m),
                                                               .v = entries(v),
                                                               .keys = ids,
                                                               .grads = floats(rows, n),
                                                               .step = kStep,
                                                               .lr = kLearningRate,
                                                               .betas = kBetas,
                                                               .eps = kOptimizerEps});
  }
}

}  // namespace workload
