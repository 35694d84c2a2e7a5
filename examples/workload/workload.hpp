#pragma once

#include <rowjit/context.hpp>

#include "workload/array.hpp"
#include "workload/case.hpp"
#include "workload/timing.hpp"

namespace workload {

/// The buffers of one case, with its inputs filled in. The forward norms have a weight (and bias)
/// and save no statistics; the backward ones give every gradient.
struct Workload {
  explicit Workload(const Case& case_to_fill);

  /// The op, through the ordinary API. Both arguments must outlive the result.
  [[nodiscard]] Work call(const rowjit::Context& context) const;

  /// A memcpy from `x` to `result`.
  [[nodiscard]] Work copy() const;

  /// Runs `work` once, and gives the largest relative error of its outputs against f64.
  double error_of(const Work& work);

  /// The error above which a result is wrong, not just rounded.
  [[nodiscard]] double tolerance() const;

  Case problem;
  Array x;       ///< For the backward of a softmax, this is the forward result.
  Array result;  ///< y or dx.
  Array dy;
  Array weight;
  Array bias;
  // The rest are f32.
  Array mean;
  Array rstd;
  Array variance;  ///< For peers that save it in place of rstd.
  Array dweight;
  Array dbias;
};

}  // namespace workload
