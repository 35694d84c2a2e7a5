// The outputs of a FamilyWorkload against the textbook formulas, in f64.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "workload/family_workload.hpp"
#include "workload/reference.hpp"

namespace workload {
namespace {

double error_unless(bool right) { return right ? 0 : HUGE_VAL; }

Row row_of(const FamilyWorkload& work, const Array& array, std::int64_t index) {
  Row row(work.plain->problem.cols);
  const std::span<const float> values = array.as<float>();
  for (std::int64_t col = 0; col < std::ssize(row); ++col) {
    row[col] = values[work.offset_of(index, col)];
  }
  return row;
}

void add_to(Row& row, const Row& other) {
  std::ranges::transform(row, other, row.begin(), std::plus());
}

void l2_normalize(bool backward, Reference& row) {
  const double squares = std::inner_product(row.x.begin(), row.x.end(), row.x.begin(), 0.0);
  const double along = std::inner_product(row.x.begin(), row.x.end(), row.dy.begin(), 0.0);
  row.scale = 1 / std::sqrt(squares);
  for (std::size_t i = 0; i < row.x.size(); ++i) {
    row.result[i] = row.scale * (backward ? row.dy[i] - row.x[i] * along / squares : row.x[i]);
  }
}

/// For the norms and the softmaxes.
double rows_error(const FamilyWorkload& work) {
  const FamilyCase& problem = work.problem;
  const Workload& plain = *work.plain;
  const Op op = plain.problem.op;
  const std::int64_t cols = plain.problem.cols;
  const bool grouped = problem.is_group_norm();
  const bool adds = problem.has_addend();
  const bool l2 =
      problem.op == FamilyOp::l2_normalize || problem.op == FamilyOp::l2_normalize_backward;
  Row dweight(grouped ? problem.k : cols), dbias = dweight;
  double error = 0;
  for (std::int64_t index = 0; index < plain.problem.rows; ++index) {
    const auto channel_of = [&](std::int64_t col) {
      return grouped ? (index % kGroups * cols + col) / problem.cols : col;
    };
    Reference row(cols);
    row.x = row_of(work, plain.x, index);
    if (is_backward(op)) row.dy = row_of(work, plain.dy, index);
    if (adds && !is_backward(op)) {
      add_to(row.x, row_of(work, work.addend, index));
      if (is_norm(op))
        error = std::max(error, largest_error(row_of(work, work.sum, index), row.x, 1));
    }
    for (std::int64_t col = 0; col < cols; ++col) {
      row.weight[col] = plain.weight.as<float>()[channel_of(col)];
      row.bias[col] = plain.bias.as<float>()[channel_of(col)];
      if (!is_backward(op) && !work.keeps(index, col)) row.x[col] = -HUGE_VAL;
    }
    l2 ? l2_normalize(is_backward(op), row) : row.compute(op);
    if (adds && is_backward(op)) add_to(row.result, row_of(work, work.addend, index));
    error =
        std::max(error, largest_error(row_of(work, plain.result, index), row.result, row.scale));
    for (std::int64_t col = 0; col < cols; ++col) {
      dweight[channel_of(col)] += row.dweight[col];
      dbias[channel_of(col)] += row.dbias[col];
    }
  }

  const auto check_sum = [&](const Array& output, const Row& expected) {
    Row actual(expected.size());
    output.read(0, 1, actual);
    const double terms = static_cast<double>(problem.elements()) / std::ssize(expected);
    error = std::max(error, largest_error(actual, expected, std::sqrt(terms)));
  };
  if (is_norm(op) && is_backward(op) && !l2) check_sum(plain.dweight, dweight);
  if (op == Op::layer_norm_backward) check_sum(plain.dbias, dbias);
  return error;
}

/// How many come before it in a stable sort, largest first.
std::int64_t rank_of(const Row& x, std::int64_t target) {
  const auto at = x.begin() + target;
  return std::count_if(x.begin(), at, [&](double value) { return value >= *at; }) +
         std::count_if(at, x.end(), [&](double value) { return value > *at; });
}

double loss_error(const FamilyWorkload& work) {
  const auto& [op, rows, cols, with, k, data] = work.problem;
  Reference row(cols);
  double loss = 0;
  double error = 0;
  std::int64_t hits[2] = {};
  for (std::int64_t index = 0; index < rows; ++index) {
    const std::int64_t target = work.per_row.as<std::int64_t>()[index];
    row.x = row_of(work, work.plain->x, index);
    const std::int64_t rank = rank_of(row.x, target);
    hits[0] += rank < 1;
    hits[1] += rank < k;
    row.compute(Op::softmax);
    loss -= std::log(row.result[target]) / rows;
    if (op == FamilyOp::cross_entropy && with == With::nothing) continue;
    row.result[target] -= 1;
    for (double& value : row.result) value /= rows;
    const Row gradient = row_of(work, work.plain->result, index);
    error = std::max(error, largest_error(gradient, row.result, row.scale));
  }
  if (op == FamilyOp::cross_entropy) {
    error = std::max(error, largest_error({work.sum.as<float>()[0]}, {loss}, 0));
  }
  const auto counted = work.indices.as<std::int64_t>().first(2);
  return error + error_unless(with != With::metrics || std::ranges::equal(hits, counted));
}

bool ranks_are_right(const FamilyWorkload& work, std::int64_t index) {
  const Row x = row_of(work, work.plain->x, index);
  const std::int64_t k = std::max<std::int64_t>(work.problem.k, 1);
  if (work.problem.op == FamilyOp::in_top_k) {
    const int hit = rank_of(x, work.per_row.as<std::int64_t>()[index]) < k;
    return work.indices.as<std::uint8_t>()[index] == hit;
  }
  for (std::int64_t rank = 0; rank < k; ++rank) {
    const std::int64_t col = work.indices.as<std::int64_t>()[index * k + rank];
    if (col < 0 || col >= std::ssize(x) || rank_of(x, col) != rank) return false;
    const float value = work.plain->result.as<float>()[index * k + rank];
    if (work.problem.op == FamilyOp::top_k && value != x[col]) return false;
  }
  return true;
}

}  // namespace

double FamilyWorkload::error_of(const Work& work) {
  for (Array* output : {&plain->result, &plain->dweight, &plain->dbias, &sum, &indices}) {
    output->fill_with_nan();
  }
  work();
  if (problem.op < FamilyOp::cross_entropy) return rows_error(*this);
  if (problem.op < FamilyOp::top_k) return loss_error(*this);
  bool right = true;
  for (std::int64_t row = 0; row < problem.rows; ++row) right &= ranks_are_right(*this, row);
  return error_unless(right);
}

}  // namespace workload
