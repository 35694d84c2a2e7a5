#include "tests/support/compare.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tests/support/reference.hpp"

namespace rowjit::test {
namespace {

constexpr double kF32Roundoff = 0x1p-24;
// The formulas are themselves plain f64 sums, whose error grows with the length of a row.
constexpr double kF64Roundoff = 0x1p-48;
constexpr double kSmallestNormal = 0x1p-126;
constexpr double kSmallestSubnormal = 0x1p-149;

class Judge {
 public:
  Judge(const Problem& problem, const Results& results)
      : problem_(problem),
        results_(results),
        roundoff_(problem.is_f64() ? kF64Roundoff : kF32Roundoff),
        // The softmax family flushes to zero; in the norms the last few operations may underflow.
        underflow_(is_norm(problem.op()) ? 2 * kSmallestSubnormal : kSmallestNormal) {}

  /// Judges the elements `first`, `first + step`, ... of an output.
  void judge(Arg arg, const Estimates& estimates, std::int64_t first = 0, std::int64_t step = 1) {
    if (!problem_.has(arg) || !verdict_.empty()) return;
    for (std::int64_t i = 0; i < std::ssize(estimates); ++i) {
      const std::int64_t index = first + (i * step);
      const double actual = results_[arg].at(index);
      if (accepts(arg, actual, estimates[i])) continue;
      verdict_ = fmt::format("element {} of {} is {:.9g}, expected {:.9g} within {:.3g}", index,
                             name_of(arg), actual, estimates[i].value, tolerance(estimates[i]));
      return;
    }
  }

  void judge_row(Arg arg, const Estimates& estimates, std::int64_t row) {
    judge(arg, estimates, problem_.row_start(row), problem_.column_step());
  }

  [[nodiscard]] const std::string& verdict() const { return verdict_; }

 private:
  [[nodiscard]] double tolerance(const Estimate& estimate) const {
    return (estimate.roundoffs * roundoff_) + underflow_;
  }

  [[nodiscard]] bool accepts(Arg arg, double actual, const Estimate& estimate) const {
    // Of the statistics of a row with an infinity or a NaN, all that is promised is "not finite".
    if (std::isnan(estimate.value))
      return is_per_row(arg) ? !std::isfinite(actual) : std::isnan(actual);
    if (std::isinf(estimate.value)) return actual == estimate.value;
    const DType dtype = problem_.dtype(arg);
    return actual >= round_to(dtype, estimate.value - tolerance(estimate)) &&
           actual <= round_to(dtype, estimate.value + tolerance(estimate));
  }

  const Problem& problem_;
  const Results& results_;
  double roundoff_;
  double underflow_;
  std::string verdict_;
};

void judge_norm(const Problem& problem, Judge& judge) {
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    const Values x = problem.row_of(problem.input(Arg::x), row);
    const Moments moments = problem.op() == Op::layer_norm ? central_moments(x) : raw_moments(x);
    judge.judge(Arg::mean, {moments.mean_estimate()}, row);
    judge.judge(Arg::rstd, {moments.rstd_estimate(problem.eps())}, row);
    judge.judge_row(Arg::y,
                    norm_formula(x, moments.mean, moments.rstd(problem.eps()),
                                 problem.input(Arg::weight), problem.input(Arg::bias)),
                    row);
  }
}

void judge_norm_backward(const Problem& problem, Judge& judge) {
  Estimates dweight(static_cast<std::size_t>(problem.cols()));
  Estimates dbias = dweight;
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    const Estimates dx = norm_backward_formula(
        problem.row_of(problem.input(Arg::dy), row), problem.row_of(problem.input(Arg::x), row),
        problem.op() == Op::layer_norm_backward, problem.input(Arg::rstd)[row],
        problem.input(Arg::weight), dweight, dbias);
    judge.judge_row(Arg::dx, dx, row);
  }
  judge.judge(Arg::dweight, dweight);
  judge.judge(Arg::dbias, dbias);
}

void judge_softmax_family(const Problem& problem, Judge& judge) {
  const Op op = problem.op();
  for (std::int64_t row = 0; row < problem.rows(); ++row) {
    const auto input = [&](Arg arg) { return problem.row_of(problem.input(arg), row); };
    if (is_backward(op)) {
      const auto formula =
          op == Op::softmax_backward ? softmax_backward_formula : log_softmax_backward_formula;
      judge.judge_row(Arg::dx, formula(input(Arg::dy), input(Arg::y)), row);
    } else {
      const auto formula = op == Op::softmax ? softmax_formula : log_softmax_formula;
      judge.judge_row(Arg::y, formula(input(Arg::x)), row);
    }
  }
}

}  // namespace

std::string compare_with_formula(const Problem& problem, const Results& results) {
  Judge judge(problem, results);
  if (!is_norm(problem.op())) {
    judge_softmax_family(problem, judge);
  } else if (is_backward(problem.op())) {
    judge_norm_backward(problem, judge);
  } else {
    judge_norm(problem, judge);
  }
  return judge.verdict();
}

std::string compare_bits(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) {
    return fmt::format("{} elements, expected {}", actual.size(), expected.size());
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (!same_bits(actual[i], expected[i])) {
      return fmt::format("element {} is {:.9g}, expected the bits of {:.9g}", i, actual[i],
                         expected[i]);
    }
  }
  return {};
}

std::string compare_bits(Op op, const Results& actual, const Results& expected) {
  for (const Arg arg : outputs_of(op)) {
    const std::string difference = compare_bits(actual[arg], expected[arg]);
    if (!difference.empty()) return fmt::format("{}: {}", name_of(arg), difference);
  }
  return {};
}

std::string compare_near(const Values& actual, const Values& expected, double tolerance) {
  if (actual.size() < expected.size()) {
    return fmt::format("{} elements, expected {}", actual.size(), expected.size());
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected[i % expected.size()];
    const bool near = std::isfinite(wanted) ? std::abs(actual[i] - wanted) <=
                                                  tolerance * std::max(1.0, std::abs(wanted))
                                            : same_bits(actual[i], wanted);
    if (!near) return fmt::format("element {} is {:.9g}, expected {:.9g}", i, actual[i], wanted);
  }
  return {};
}

}  // namespace rowjit::test
