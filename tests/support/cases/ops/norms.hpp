// The statistics of a row, in f64.
#pragma once

#include "tests/support/cases/judge.hpp"

namespace rowjit::cases {

struct Moments {
  double mean = 0;
  double variance = 0;
  double remainder = 0;  ///< What `mean` has lost to rounding.

  [[nodiscard]] double centred(double x) const { return (x - mean) - remainder; }

  [[nodiscard]] double rstd(double eps) const { return 1 / std::sqrt(variance + eps); }
};

/// For layer norm.
Moments central_moments(Row x);
/// For RMS norm: about a mean of zero.
Moments raw_moments(Row x);

}  // namespace rowjit::cases
