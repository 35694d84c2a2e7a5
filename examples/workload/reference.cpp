#include "workload/reference.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace workload {
namespace {

double sum(const Row& row) { return std::reduce(row.begin(), row.end()); }

bool is_centred(Op norm) { return norm == Op::layer_norm || norm == Op::layer_norm_backward; }

void norm_forward(Op op, Reference& row) {
  const Statistics stats = statistics_of(op, row.x);
  for (std::size_t i = 0; i < row.x.size(); ++i) {
    const double scaled = (row.x[i] - stats.mean) * stats.rstd * row.weight[i];
    row.result[i] = is_centred(op) ? scaled + row.bias[i] : scaled;
  }
  row.scale = 1;
}

void norm_backward(Op op, Reference& row) {
  const Statistics stats = statistics_of(op, row.x);
  const auto cols = static_cast<double>(row.x.size());
  double total = 0;
  double along = 0;
  for (std::size_t i = 0; i < row.x.size(); ++i) {
    const double normalized = (row.x[i] - stats.mean) * stats.rstd;
    total += row.dy[i] * row.weight[i];
    along += row.dy[i] * row.weight[i] * normalized;
    row.dweight[i] += row.dy[i] * normalized;
    row.dbias[i] += row.dy[i];
  }
  const double shift = is_centred(op) ? total / cols : 0;
  const double slope = along / cols;
  for (std::size_t i = 0; i < row.x.size(); ++i) {
    const double normalized = (row.x[i] - stats.mean) * stats.rstd;
    row.result[i] = stats.rstd * (row.dy[i] * row.weight[i] - shift - normalized * slope);
  }
  row.scale = stats.rstd;
}

void softmax_forward(Op op, Reference& row) {
  const double top = std::ranges::max(row.x);
  for (std::size_t i = 0; i < row.x.size(); ++i) row.result[i] = std::exp(row.x[i] - top);
  const double total = sum(row.result);
  const double log_total = std::log(total);
  for (std::size_t i = 0; i < row.x.size(); ++i) {
    row.result[i] = op == Op::softmax ? row.result[i] / total : row.x[i] - top - log_total;
  }
  // Probabilities are held to a relative error, down to where f32 may flush them.
  row.scale = op == Op::softmax ? 1e-30 : 1;
}

void softmax_backward(Reference& row) {
  const Row& y = row.x;
  const double dot = std::inner_product(y.begin(), y.end(), row.dy.begin(), 0.0);
  for (std::size_t i = 0; i < y.size(); ++i) row.result[i] = y[i] * (row.dy[i] - dot);
  row.scale = std::ranges::max(y);
}

void log_softmax_backward(Reference& row) {
  const Row& y = row.x;
  const double total = sum(row.dy);
  for (std::size_t i = 0; i < y.size(); ++i) row.result[i] = row.dy[i] - std::exp(y[i]) * total;
  row.scale = 1;
}

}  // namespace

Statistics statistics_of(Op norm, const Row& x) {
  const auto cols = static_cast<double>(x.size());
  const double mean = is_centred(norm) ? sum(x) / cols : 0;
  const double squares = std::transform_reduce(x.begin(), x.end(), 0.0, std::plus(),
                                               [&](double v) { return (v - mean) * (v - mean); });
  const double variance = squares / cols;
  return {.mean = mean, .variance = variance, .rstd = 1 / std::sqrt(variance + kEps)};
}

double largest_error(const Row& actual, const Row& expected, double scale) {
  double largest = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i]) continue;
    const double error = std::abs(actual[i] - expected[i]) / std::max(std::abs(expected[i]), scale);
    if (std::isnan(error)) return HUGE_VAL;
    largest = std::max(largest, error);
  }
  return largest;
}

void Reference::compute(Op op) {
  switch (op) {
    case Op::layer_norm:
    case Op::rms_norm:
      return norm_forward(op, *this);
    case Op::layer_norm_backward:
    case Op::rms_norm_backward:
      return norm_backward(op, *this);
    case Op::softmax:
    case Op::log_softmax:
      return softmax_forward(op, *this);
    case Op::softmax_backward:
      return softmax_backward(*this);
    case Op::log_softmax_backward:
      return log_softmax_backward(*this);
  }
}

}  // namespace workload
