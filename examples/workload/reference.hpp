// The textbook formulas for one row, in f64.
#pragma once

#include <cstddef>
#include <vector>

#include "workload/case.hpp"

namespace workload {

inline constexpr double kEps = 1e-5;

using Row = std::vector<double>;

struct Statistics {
  double mean = 0;  ///< Zero for RMS norm.
  double variance = 0;
  double rstd = 0;
};

Statistics statistics_of(Op norm, const Row& x);

/// Relative to each expected value, or to `scale` if that is larger. Infinite for a NaN.
double largest_error(const Row& actual, const Row& expected, double scale);

/// Fill in the inputs and call `compute`, once for each row.
struct Reference {
  explicit Reference(std::size_t cols)
      : x(cols), dy(cols), weight(cols), bias(cols), result(cols), dweight(cols), dbias(cols) {}

  void compute(Op op);

  Row x;  ///< For the backward of a softmax, this is the forward result.
  Row dy;
  Row weight;
  Row bias;

  Row result;   ///< y or dx.
  Row dweight;  ///< This and dbias add up over the rows.
  Row dbias;
  /// The size of the terms that made `result`. A smaller value comes from cancellation, so its
  /// error is measured against this.
  double scale = 1;
};

}  // namespace workload
