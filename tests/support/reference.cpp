// A bound is a few roundoffs of the terms that went into a result, not of the result itself, which
// may have lost them to cancellation. No bound grows with the length of a row.
#include "tests/support/reference.hpp"

#include <algorithm>
#include <cmath>

#include "tests/support/floats.hpp"

namespace rowjit::test {
namespace {

// A sum done in lanes and chunks, and the few operations around it: 9.5e-7 in f32.
constexpr double kReduction = 16;
// A normalized value, relative to max(1, |value|): 1.9e-6 in f32, within the promised 2e-6.
constexpr double kNormalized = 32;

double length_of(Row row) { return std::max(1.0, static_cast<double>(row.size())); }
double at_or(Row row, std::size_t i, double absent) { return row.empty() ? absent : row[i]; }

bool is_fully_masked(Row x) {
  return std::ranges::all_of(x, [](double value) { return value == -kInfinity; });
}

struct ExpSum {
  double top = -kInfinity;
  double total = 0;
};

/// The total is NaN if the row holds a NaN or +inf.
ExpSum exp_sum(Row x) {
  ExpSum result;
  for (const double value : x) result.top = std::max(result.top, value);
  for (const double value : x) result.total += std::exp(value - result.top);
  return result;
}

/// Keeps the bound of an infinite result finite.
double finite_magnitude(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

}  // namespace

double Moments::rstd(double eps) const { return 1 / std::sqrt(variance + eps); }

Estimate Moments::mean_estimate() const {
  return {mean, (2 * std::abs(mean)) + (kReduction * std::sqrt(variance))};
}

Estimate Moments::rstd_estimate(double eps) const { return {rstd(eps), kReduction * rstd(eps)}; }

Moments central_moments(Row x) {
  Moments moments;
  for (const double value : x) moments.mean += value;
  moments.mean /= length_of(x);
  // Makes the mean of a constant row exact.
  double residual = 0;
  for (const double value : x) residual += value - moments.mean;
  moments.mean += residual / length_of(x);
  for (const double value : x) moments.variance += (value - moments.mean) * (value - moments.mean);
  moments.variance /= length_of(x);
  return moments;
}

Moments raw_moments(Row x) {
  Moments moments;
  for (const double value : x) moments.variance += value * value;
  moments.variance /= length_of(x);
  return moments;
}

Estimates norm_formula(Row x, double mean, double rstd, Row weight, Row bias) {
  Estimates y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double normalized = (x[i] - mean) * rstd;
    const double w = at_or(weight, i, 1);
    const double b = at_or(bias, i, 0);
    y[i] = {(normalized * w) + b,
            (kNormalized * std::max(1.0, std::abs(normalized)) * std::abs(w)) + (2 * std::abs(b))};
  }
  return y;
}

Estimates norm_backward_formula(Row dy, Row x, bool centred, double rstd, Row weight,
                                Estimates& dweight, Estimates& dbias) {
  // The saved mean is rounded. The gradient is that of the true one.
  const double mean = centred ? central_moments(x).mean : 0;
  const auto normalized = [&](std::size_t i) { return (x[i] - mean) * rstd; };
  const auto magnitude = [&](std::size_t i) { return std::max(1.0, std::abs(normalized(i))); };
  const auto gradient = [&](std::size_t i) { return dy[i] * at_or(weight, i, 1); };

  double shift = 0;
  double slope = 0;
  double term_size = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (centred) shift += gradient(i) / length_of(x);
    slope += gradient(i) * normalized(i) / length_of(x);
    term_size += std::abs(gradient(i)) * magnitude(i) / length_of(x);
    dweight[i].value += dy[i] * normalized(i);
    dweight[i].roundoffs += kReduction * std::abs(dy[i]) * magnitude(i);
    dbias[i].value += dy[i];
    dbias[i].roundoffs += kReduction * std::abs(dy[i]);
  }
  Estimates dx(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    dx[i] = {rstd * (gradient(i) - shift - (normalized(i) * slope)),
             kReduction * rstd * (std::abs(gradient(i)) + (magnitude(i) * term_size))};
  }
  return dx;
}

Estimates softmax_formula(Row x) {
  Estimates y(x.size());
  if (is_fully_masked(x)) return y;
  const auto [top, total] = exp_sum(x);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double probability = std::exp(x[i] - top) / total;
    // The rounding of x - top becomes a relative error of its exponential.
    y[i] = {probability, probability * (kReduction + (2 * finite_magnitude(x[i] - top)))};
  }
  return y;
}

Estimates log_softmax_formula(Row x) {
  Estimates y(x.size(), {.value = -kInfinity});
  if (is_fully_masked(x)) return y;
  const auto [top, total] = exp_sum(x);
  const double log_total = std::log(total);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double value = (x[i] - top) - log_total;
    y[i] = {value, kReduction + (4 * finite_magnitude(value))};
  }
  return y;
}

Estimates softmax_backward_formula(Row dy, Row y) {
  double dot = 0;
  double term_size = 0;
  for (std::size_t i = 0; i < y.size(); ++i) {
    dot += dy[i] * y[i];
    term_size += std::abs(dy[i] * y[i]);
  }
  Estimates dx(y.size());
  for (std::size_t i = 0; i < y.size(); ++i) {
    dx[i] = {y[i] * (dy[i] - dot),
             std::abs(y[i]) * ((4 * std::abs(dy[i])) + (kReduction * term_size))};
  }
  return dx;
}

Estimates log_softmax_backward_formula(Row dy, Row y) {
  Estimates dx(y.size());
  if (is_fully_masked(y)) return dx;
  double total = 0;
  double term_size = 0;
  for (const double value : dy) {
    total += value;
    term_size += std::abs(value);
  }
  for (std::size_t i = 0; i < y.size(); ++i) {
    const double probability = std::exp(y[i]);
    dx[i] = {dy[i] - (probability * total),
             (2 * std::abs(dy[i])) + (kReduction * probability * term_size)};
  }
  return dx;
}

}  // namespace rowjit::test
