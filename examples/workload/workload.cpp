#include "workload/workload.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "workload/arguments.hpp"
#include "workload/reference.hpp"

namespace workload {
namespace {

using rowjit::DType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Standard normal values. Drawing each afresh would take longer than timing the case, so they
/// come from a table whose length is prime.
class Noise {
 public:
  void fill(Row& row) {
    static const Row kTable = [] {
      std::mt19937 generator(1);
      std::normal_distribution<double> normal;
      Row table(100'003);
      std::ranges::generate(table, [&] { return normal(generator); });
      return table;
    }();
    for (double& value : row) {
      value = kTable[next_];
      if (++next_ == kTable.size()) next_ = 0;
    }
  }

 private:
  std::size_t next_ = 0;
};

void shape_row(Data data, Row& row) {
  const auto second_half = row.end() - std::ssize(row) / 2;
  if (data == Data::masked) std::fill(second_half, row.end(), -kInfinity);
  if (data == Data::underflowing) std::fill(second_half, row.end(), -100);
  if (data == Data::sorted) std::ranges::sort(row);
  if (data == Data::descending) std::ranges::sort(row, std::greater());
  if (data == Data::equal) std::fill(row.begin() + 1, row.end(), row.front());
}

/// Where the row numbered `row` starts; its elements lie `inner` apart.
std::int64_t start_of(const Case& problem, std::int64_t row) {
  return row / problem.inner * problem.cols * problem.inner + row % problem.inner;
}

}  // namespace

Workload::Workload(const Case& case_to_fill)
    : problem(case_to_fill),
      x(problem.dtype, problem.elements(), 1, problem.unaligned),
      result(problem.dtype, problem.elements(), 2, problem.unaligned),
      dy(problem.dtype, problem.elements(), 3, problem.unaligned),
      weight(problem.half_weights ? problem.dtype : DType::f32, problem.cols, 4, problem.unaligned),
      bias(weight.dtype(), problem.cols, 5, problem.unaligned),
      mean(DType::f32, problem.rows, 6, problem.unaligned),
      rstd(DType::f32, problem.rows, 7, problem.unaligned),
      variance(DType::f32, problem.rows, 8, problem.unaligned),
      dweight(DType::f32, problem.cols, 9, problem.unaligned),
      dbias(DType::f32, problem.cols, 10, problem.unaligned) {
  const Op op = problem.op;
  Noise noise;
  Reference row(problem.cols);
  noise.fill(row.weight);
  noise.fill(row.bias);
  weight.write(0, 1, row.weight);
  bias.write(0, 1, row.bias);

  for (std::int64_t index = 0; index < problem.rows * problem.inner; ++index) {
    const std::int64_t start = start_of(problem, index);
    noise.fill(row.x);
    shape_row(problem.data, row.x);
    x.write(start, problem.inner, row.x);
    if (!is_backward(op)) continue;

    noise.fill(row.dy);
    dy.write(start, problem.inner, row.dy);
    x.read(start, problem.inner, row.x);  // As rounded to the dtype.
    if (is_norm(op)) {
      const Statistics stats = statistics_of(op, row.x);
      mean.write(index, 1, {&stats.mean, 1});
      rstd.write(index, 1, {&stats.rstd, 1});
      variance.write(index, 1, {&stats.variance, 1});
    } else {
      row.compute(op == Op::softmax_backward ? Op::softmax : Op::log_softmax);
      x.write(start, problem.inner, row.result);
    }
  }
}

Work Workload::call(const rowjit::Context& context) const {
  Work work;
  with_arguments(*this, {}, [&](auto* op, const auto& args) {
    work = [op, args, exec = rowjit::Exec{.context = &context}] { op(args, exec); };
  });
  return work;
}

Work Workload::copy() const {
  return [this] { std::memcpy(result.data(), x.data(), x.bytes()); };
}

double Workload::error_of(const Work& work) {
  for (Array* output : {&result, &dweight, &dbias}) output->fill_with_nan();
  work();

  const Op op = problem.op;
  Reference row(problem.cols);
  weight.read(0, 1, row.weight);
  bias.read(0, 1, row.bias);
  Row actual(problem.cols);
  // Below its smallest normal number f16 has an absolute error only.
  const double min_scale = problem.dtype == DType::f16 ? 0x1p-14 : 0;
  double error = 0;
  for (std::int64_t index = 0; index < problem.rows * problem.inner; ++index) {
    const std::int64_t start = start_of(problem, index);
    x.read(start, problem.inner, row.x);
    if (is_backward(op)) dy.read(start, problem.inner, row.dy);
    row.compute(op);
    result.read(start, problem.inner, actual);
    error = std::max(error, largest_error(actual, row.result, std::max(row.scale, min_scale)));
  }

  const auto check_sum = [&](const Array& output, const Row& expected) {
    output.read(0, 1, actual);
    const double typical = std::sqrt(static_cast<double>(problem.rows));
    error = std::max(error, largest_error(actual, expected, typical));
  };
  if (is_norm(op) && is_backward(op)) check_sum(dweight, row.dweight);
  if (op == Op::layer_norm_backward) check_sum(dbias, row.dbias);
  return error;
}

double Workload::tolerance() const {
  if (problem.dtype == DType::bf16) return 0x1p-7;
  return problem.dtype == DType::f16 ? 0x1p-10 : 1e-4;
}

}  // namespace workload
