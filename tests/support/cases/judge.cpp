#include "tests/support/cases/judge.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace rowjit::cases {
namespace {

constexpr double kF32Roundoff = 0x1p-24;
// Twice the unit of f64, as the formulas themselves round as often as a kernel.
constexpr double kF64Roundoff = 0x1p-52;

}  // namespace

Judge::Judge(const Problem& problem, const Results& results)
    : problem_(problem),
      results_(results),
      roundoff_(problem.data().dtype == DType::f64 ? kF64Roundoff : kF32Roundoff) {
  for (const Operand& operand : problem.operands) {
    if (operand.is_written()) outputs_.push_back({&operand, &results[operand.name]});
  }
}

Judge::Output* Judge::start(std::string_view name, std::size_t count) {
  for (Output& output : outputs_) {
    if (output.operand->name != name) continue;
    output.judged += count;
    return &output;
  }
  return nullptr;
}

void Judge::fail(const Output& output, std::int64_t index, double value, double tolerance) {
  const double actual = (*output.actual)[index];
  if (!std::isfinite(actual - value) || !is_float(output.operand->dtype))
    verdict_.error = kInfinity;
  if (!verdict_.difference.empty()) return;
  verdict_.difference = fmt::format("{}[{}] is {:.17g}, expected {:.17g} within {:.3g}",
                                    output.operand->name, index, actual, value, tolerance);
}

void Judge::compare(const Output& output, std::int64_t index, double value, double tolerance) {
  const DType dtype = output.operand->dtype;
  const double actual = output.actual->at(index);
  if (!std::isfinite(value) || !is_float(dtype)) {
    if (!same_bits(actual, value)) fail(output, index, value, 0);
    return;
  }
  const double distance = std::abs(actual - value);
  // Rounding keeps order, so the rounded ends bound the rounded result.
  const bool is_within =
      distance <= tolerance || (actual > value ? actual <= round_to(dtype, value + tolerance)
                                               : actual >= round_to(dtype, value - tolerance));
  if (!is_within) fail(output, index, value, tolerance);
  // Below its smallest normal number f16 has an absolute error only.
  const double scale = std::max({std::abs(value), tolerance * (1 / (kReduction * roundoff_)),
                                 dtype == DType::f16 ? 0x1p-14 : kSmallestNormal});
  if (distance > verdict_.error * scale && std::isfinite(distance))
    verdict_.error = distance / scale;
}

void Judge::expect(std::string_view name, const Estimates& estimates, std::int64_t row) {
  const Output* output = start(name, estimates.size());
  if (output == nullptr || estimates.empty()) return;
  std::int64_t index = problem_.place(row, 0, std::ssize(estimates));
  for (const auto& [value, roundoffs, lost] : estimates) {
    compare(*output, index, value, roundoffs == 0 ? 0 : (roundoffs * roundoff_) + underflow_);
    index += problem_.column_step();
  }
}

void Judge::expect_within(std::string_view name, std::span<const Approximation> values,
                          std::int64_t row) {
  const Output* output = start(name, values.size());
  if (output == nullptr || values.empty()) return;
  std::int64_t index = problem_.place(row, 0, std::ssize(values));
  for (const auto& [value, error] : values) {
    compare(*output, index, value, error);
    const bool is_right =
        error == 0 ? same_bits((*output->actual)[index], round_to(output->operand->dtype, value))
                   : std::isfinite(error) || !std::isfinite(value);
    if (!is_right) fail(*output, index, value, error);
    index += problem_.column_step();
  }
}

void Judge::expect_statistic(std::string_view name, Estimate estimate, std::int64_t row) {
  if (!problem_.has(name)) return;
  const double actual = results_[name].at(row);
  if (std::isnan(estimate.value) && std::isinf(actual)) estimate.value = actual;
  expect(name, {estimate}, row);
}

void Judge::expect_integers(std::string_view name, const Integers& expected) {
  const Output* output = start(name, expected.size());
  if (output == nullptr) return;
  const Integers& actual = results_.integers[name];
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  if (got == actual.end() || wanted == expected.end()) return;
  fail(*output, got - actual.begin(), static_cast<double>(*wanted), 0);
}

Verdict Judge::verdict() {
  for (const auto& [operand, actual, judged] : outputs_) {
    if (judged == actual->size() || !verdict_.difference.empty()) continue;
    verdict_ = {fmt::format("{} has {} elements, and its reference {}", operand->name,
                            actual->size(), judged),
                kInfinity};
  }
  return verdict_;
}

Verdict verdict_of(const Problem& problem, const Results& results) {
  Judge judge(problem, results);
  cases_of(problem.op()).reference(problem, judge);
  return judge.verdict();
}

std::string compare_with_formula(const Problem& problem, const Results& results) {
  return verdict_of(problem, results).difference;
}

std::string compare_bits(const Results& actual, const Results& expected) {
  for (const auto& [name, values] : actual) {
    const std::string difference = compare_bits(values, expected[name]);
    if (!difference.empty()) return fmt::format("{}: {}", name, difference);
  }
  for (const auto& [name, integers] : actual.integers) {
    if (integers != expected.integers[name]) return name + ": the low bits differ";
  }
  return {};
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

}  // namespace rowjit::cases
