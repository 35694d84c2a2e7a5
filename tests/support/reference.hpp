// The ops as plain f64 formulas over one row, each result with the error that it may have.
#pragma once

#include <span>
#include <vector>

namespace rowjit::test {

struct Estimate {
  double value = 0;
  /// The error allowed before the store rounds, as a multiple of the unit roundoff (2^-24 in f32).
  double roundoffs = 0;
};

using Estimates = std::vector<Estimate>;
using Row = std::span<const double>;

struct Moments {
  double mean = 0;
  double variance = 0;

  [[nodiscard]] double rstd(double eps) const;
  [[nodiscard]] Estimate mean_estimate() const;
  [[nodiscard]] Estimate rstd_estimate(double eps) const;
};

/// For layer norm.
Moments central_moments(Row x);
/// For RMS norm: about a mean of zero.
Moments raw_moments(Row x);

/// An empty `weight` or `bias` is left out.
Estimates norm_formula(Row x, double mean, double rstd, Row weight, Row bias);

/// Gives dx, and adds this row's terms to `dweight` and `dbias`. `centred` means layer norm.
Estimates norm_backward_formula(Row dy, Row x, bool centred, double rstd, Row weight,
                                Estimates& dweight, Estimates& dbias);

Estimates softmax_formula(Row x);
Estimates log_softmax_formula(Row x);
Estimates softmax_backward_formula(Row dy, Row y);
Estimates log_softmax_backward_formula(Row dy, Row y);

}  // namespace rowjit::test
