#include "array.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

namespace rowjit::python {

Dims strides_for(const Dims& shape, const Tensor& data) {
  if (data.contiguous() || shape != data.shape()) return {};
  Dims strides = data.strides();
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 || (strides[axis] == 0 && shape[axis] > 1)) return {};
  }
  std::array<int, kMaxRank> all = {};
  const std::span axes = std::span(all).first(shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, {}, [&](int axis) { return std::abs(strides[axis]); });
  std::int64_t step = 1;
  for (const int axis : axes) {
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

}  // namespace rowjit::python
