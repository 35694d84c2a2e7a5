#include "array.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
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

nb::object cut_to_count(nb::handle count, std::span<PyObject* const> results) {
  Array counter;
  counter.object = nb::borrow(count);
  const bool is_numpy = numpy::is_array(count);
  if (!is_numpy && !torch::is_simple(std::array{count.ptr()})) return nb::none();
  is_numpy ? numpy::view(counter, {}) : torch::view(counter, {}, false);
  if (counter.tensor.dtype() != DType::i64 || counter.tensor.rank() != 0) return nb::none();
  const std::int64_t rows = *static_cast<const std::int64_t*>(counter.tensor.data());
  nb::object cut = owned(PyTuple_New(std::ssize(results)));
  for (Py_ssize_t index = 0; PyObject* const whole : results) {
    nb::object part = whole == Py_None ? nb::none()
                      : is_numpy       ? owned(PySequence_GetSlice(whole, 0, rows))
                                       : torch::first_rows(whole, rows);
    PyTuple_SET_ITEM(cut.ptr(), index++, part.release().ptr());
  }
  return cut;
}

}  // namespace rowjit::python
