// Checks the results of a keyed workload against the textbook formulas, in f64.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "workload/keyed_workload.hpp"

namespace workload {
namespace {

using Order = KeyedWorkload::Order;
using Keys = std::span<const std::int64_t>;

constexpr double kWrong = std::numeric_limits<double>::infinity();
// What the rows that an optimizer will update hold before the checked call.
constexpr float kWeight = 0.5f, kFirstMoment = 0.25f, kSecondMoment = 0.0625f;

/// The keys with their positions, ascending.
std::vector<std::pair<std::int64_t, std::int64_t>> with_positions(Keys keys) {
  std::vector<std::pair<std::int64_t, std::int64_t>> pairs(keys.size());
  for (std::int64_t i = 0; i < std::ssize(keys); ++i) pairs[i] = {keys[i], i};
  std::ranges::sort(pairs);
  return pairs;
}

std::span<float> row_of(const KeyedWorkload& work, const Array& array, std::int64_t row) {
  return array.as<float>().subspan(row * work.problem.width, work.problem.width);
}

void reset_results(KeyedWorkload& work, Keys keys) {
  const KeyedOp op = work.problem.op;
  if (op == KeyedOp::segment_sum) return work.table.fill_with_nan();
  if (!is_optimizer(op)) {
    for (Array* output : {&work.values, &work.inverse, &work.count, &work.sums}) {
      output->fill_with_nan();
    }
    return;
  }
  for (const auto& [array, value] :
       {std::pair(&work.table, kWeight), {&work.m, kFirstMoment}, {&work.v, kSecondMoment}}) {
    if (array->bytes() == 0) continue;
    for (const std::int64_t key : keys) std::ranges::fill(row_of(work, *array, key), value);
  }
}

/// Compares what is given for one distinct key after another.
class Comparison {
 public:
  explicit Comparison(const KeyedWorkload& work) : work_(work) {}

  /// `slot` is the key's place among the distinct ones, for the ops that give them.
  void add(std::int64_t key, std::int64_t slot, std::span<const double> sum, double members) {
    // A smaller sum than this comes from cancellation.
    const double typical = std::sqrt(members);
    for (std::size_t col = 0; col < sum.size(); ++col) {
      const double g = sum[col];
      const auto compare = [&](const Array& array, std::int64_t row, double expected,
                               double scale) {
        const double difference = std::abs(row_of(work_, array, row)[col] - expected);
        const double error = difference / std::max(std::abs(expected), scale);
        error_ = std::isnan(error) ? kWrong : std::max(error_, error);
      };
      const auto compare_step = [&](double direction) {
        compare(work_.table, key, kWeight - kLearningRate * direction, kLearningRate * typical);
      };
      switch (work_.problem.op) {
        case KeyedOp::unique:
          break;
        case KeyedOp::segment_sum:
          compare(work_.table, key, g, typical);
          break;
        case KeyedOp::dedup_sum:
          compare(work_.sums, slot, g, typical);
          break;
        case KeyedOp::sparse_sgd:
          compare_step(g);
          break;
        case KeyedOp::sparse_adagrad:
          compare(work_.v, key, kSecondMoment + g * g, members);
          compare_step(g / (std::sqrt(kSecondMoment + g * g) + kOptimizerEps));
          break;
        case KeyedOp::sparse_adam: {
          const double m = std::lerp(g, kFirstMoment, kBetas[0]);
          const double v = std::lerp(g * g, kSecondMoment, kBetas[1]);
          compare(work_.m, key, m, typical);
          compare(work_.v, key, v, members * (1 - kBetas[1]));
          compare_step(unbiasing_ * m / (std::sqrt(v) + kOptimizerEps));
        }
      }
    }
  }

  [[nodiscard]] double error() const { return error_; }

 private:
  const KeyedWorkload& work_;
  double unbiasing_ = std::sqrt(1 - std::pow(kBetas[1], kStep)) / (1 - std::pow(kBetas[0], kStep));
  double error_ = 0;
};

bool absent_segments_are_zero(const KeyedWorkload& work, Keys keys) {
  std::vector<bool> present(work.problem.bound);
  for (const std::int64_t key : keys) present[key] = true;
  for (std::int64_t id = 0; id < work.problem.bound; ++id) {
    const auto is_zero = [](float value) { return value == 0; };
    if (!present[id] && !std::ranges::all_of(row_of(work, work.table, id), is_zero)) return false;
  }
  return true;
}

}  // namespace

double KeyedWorkload::error_of(const Work& work, Order order) {
  const Keys batch = keys_of(next_batch);
  reset_results(*this, batch);
  work();

  const KeyedOp op = problem.op;
  if (op == KeyedOp::segment_sum && !absent_segments_are_zero(*this, batch)) return kWrong;
  const bool gives_keys = op == KeyedOp::unique || op == KeyedOp::dedup_sum;
  const std::int64_t distinct = gives_keys ? count.as<std::int64_t>()[0] : 0;
  if (distinct < 0 || distinct > problem.keys) return kWrong;
  const auto slots = with_positions(values.as<std::int64_t>().first(distinct));
  auto next_slot = slots.begin();
  std::vector<std::int64_t> first_positions(distinct);

  Comparison comparison(*this);
  std::vector<double> sum(op == KeyedOp::unique ? 0 : problem.width);
  const auto pairs = with_positions(batch);
  for (auto member = pairs.begin(); member != pairs.end();) {
    const auto [key, first] = *member;
    std::int64_t slot = 0;
    if (gives_keys) {
      if (next_slot == slots.end() || next_slot->first != key) return kWrong;
      slot = next_slot++->second;
      first_positions[slot] = first;
    }
    std::ranges::fill(sum, 0);
    double members = 0;
    for (; member != pairs.end() && member->first == key; ++member, ++members) {
      if (op != KeyedOp::unique) {
        std::ranges::transform(sum, row_of(*this, rows, member->second), sum.begin(), std::plus());
      } else if (inverse.as<std::int64_t>()[member->second] != slot) {
        return kWrong;
      }
    }
    comparison.add(key, slot, sum, members);
  }
  if (next_slot != slots.end()) return kWrong;
  if (order == Order::first_seen && !std::ranges::is_sorted(first_positions)) return kWrong;
  return comparison.error();
}

}  // namespace workload
