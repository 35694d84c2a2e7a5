// Compares what a kernel has written with the interpreter's result, for ROWJIT_VERIFY and for
// `rowjit selftest`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <rowjit/tensor.hpp>

namespace rowjit::runtime {

/// Calls visit(number, bytes from the data pointer) for each element.
template <class Visit>
void for_each_element(const Tensor& tensor, Visit visit) {
  if (std::ranges::count(tensor.shape(), 0) > 0) return;
  std::array<std::int64_t, kMaxRank> position = {};
  for (std::int64_t number = 0, offset = 0;; ++number) {
    visit(number, offset * size_of(tensor.dtype()));
    int axis = tensor.rank() - 1;
    for (; axis >= 0 && ++position[axis] == tensor.shape()[axis]; position[axis--] = 0)
      offset -= (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    if (axis < 0) return;
    offset += tensor.strides()[axis];
  }
}

/// For floats. Integers must be equal.
struct Tolerance {
  /// Of an element's size, or of the typical size if that is larger.
  double relative;
  /// What the rounding of a result to its dtype may add.
  double (*rounding)(DType dtype, double expected);
  /// Without it, the root mean square of the tensor's finite elements.
  std::optional<double> typical = {};
  /// Has the last word on an element that is beyond the tolerance, or not finite.
  std::function<bool(double actual, double expected, std::int64_t offset)> is_right = {};
};

/// The first element that is wrong, or else the one that comes nearest to it.
struct Difference {
  double of_tolerance = 0;  ///< Above 1 is wrong.
  std::int64_t element = 0;
  double actual = 0, expected = 0, allowed = 0;

  [[nodiscard]] bool is_wrong() const { return of_tolerance > 1; }
};

/// Both are on the CPU, and have the same dtype, shape and strides.
Difference compare(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance);

}  // namespace rowjit::runtime
