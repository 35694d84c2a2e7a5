#include "tests/support/array.hpp"

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace rowjit::test {
namespace {

/// Calls `visit` with the offset in bytes of each element, in row-major order.
template <class Visit>
void for_each_offset(const Tensor& tensor, Visit visit) {
  const Dims& shape = tensor.shape();
  const Dims& strides = tensor.strides();
  const std::int64_t element_size = size_of(tensor.dtype());
  Dims index = shape;
  for (int axis = 0; axis < shape.size(); ++axis) index[axis] = 0;
  std::int64_t offset = 0;
  for (std::int64_t left = element_count(shape); left > 0; --left) {
    visit(offset * element_size);
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

std::byte* base_of(const Tensor& tensor) { return static_cast<std::byte*>(tensor.data()); }

}  // namespace

std::int64_t element_count(const Dims& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (int axis = 0; axis < dims.size(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(dims[axis]);
  }
  return text + "]";
}

Values read(const Tensor& tensor) {
  Values values(static_cast<std::size_t>(element_count(tensor.shape())));
  auto next = values.begin();
  for_each_offset(tensor, [&](std::int64_t offset) {
    *next++ = load(tensor.dtype(), base_of(tensor) + offset);
  });
  return values;
}

void write(const Tensor& tensor, std::span<const double> values) {
  if (std::ssize(values) != element_count(tensor.shape())) {
    throw std::logic_error(std::to_string(values.size()) + " values for a tensor of shape " +
                           to_string(tensor.shape()));
  }
  auto next = values.begin();
  for_each_offset(tensor, [&](std::int64_t offset) {
    store(tensor.dtype(), base_of(tensor) + offset, *next++);
  });
}

Array::Array(DType dtype, const Dims& shape, const Dims& strides, Edge edge, std::int64_t shift) {
  const Dims steps = Tensor(nullptr, dtype, shape, strides).strides();
  std::int64_t lowest = 0;
  std::int64_t end = 0;
  if (element_count(shape) > 0) {
    end = 1;
    for (int axis = 0; axis < shape.size(); ++axis) {
      (steps[axis] < 0 ? lowest : end) += steps[axis] * (shape[axis] - 1);
    }
  }
  const std::int64_t element_size = size_of(dtype);
  buffer_ = std::make_unique<GuardedBuffer>(static_cast<std::size_t>((end - lowest) * element_size),
                                            edge, static_cast<std::size_t>(shift * element_size));
  tensor_ = Tensor(buffer_->bytes().data() - (lowest * element_size), dtype, shape, steps);
}

bool Array::gaps_intact() const {
  if (!buffer_->surroundings_intact()) return false;
  const std::span<const std::byte> bytes = buffer_->bytes();
  const std::int64_t element_size = size_of(tensor_.dtype());
  if (std::ssize(bytes) == element_count(tensor_.shape()) * element_size) return true;
  std::vector<std::byte> copy(bytes.begin(), bytes.end());
  const auto base = copy.begin() + (base_of(tensor_) - bytes.data());
  for_each_offset(tensor_,
                  [&](std::int64_t offset) { std::fill_n(base + offset, element_size, kPoison); });
  return is_poison(copy);
}

}  // namespace rowjit::test
