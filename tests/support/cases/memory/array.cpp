#include "tests/support/cases/memory/array.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace rowjit::cases {
namespace {

/// Calls `visit` with the offset in bytes, the stride and the length of each run of elements, in
/// row-major order.
template <class Visit>
void for_each_run(const Tensor& tensor, Visit visit) {
  const Dims& shape = tensor.shape();
  const Dims& strides = tensor.strides();
  const std::int64_t count = element_count(shape);
  if (count == 0) return;
  if (tensor.contiguous()) return visit(0, 1, count);
  Dims index = shape;
  for (int axis = 0; axis < shape.size(); ++axis) index[axis] = 0;
  const int last = shape.size() - 1;
  for (std::int64_t left = count, offset = 0; left > 0; left -= shape[last]) {
    visit(offset * size_of(tensor.dtype()), strides[last], shape[last]);
    for (int axis = last - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

template <class Visit>
void for_each_offset(const Tensor& tensor, Visit visit) {
  const std::int64_t size = size_of(tensor.dtype());
  for_each_run(tensor, [&](std::int64_t offset, std::int64_t stride, std::int64_t length) {
    for (std::int64_t i = 0; i < length; ++i) visit(offset + (i * stride * size));
  });
}

std::byte* base_of(const Tensor& tensor) { return static_cast<std::byte*>(tensor.data()); }

/// The bytes that the elements of a tensor lie in.
struct Extent {
  std::int64_t lowest = 0;  ///< From the first element.
  std::size_t size = 0;
};

Extent extent_of(const Tensor& tensor) {
  if (element_count(tensor.shape()) == 0) return {};
  std::int64_t lowest = 0;
  std::int64_t end = 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const std::int64_t stride = tensor.strides()[axis];
    (stride < 0 ? lowest : end) += stride * (tensor.shape()[axis] - 1);
  }
  const std::int64_t element_size = size_of(tensor.dtype());
  return {lowest * element_size, static_cast<std::size_t>((end - lowest) * element_size)};
}

/// A tensor's own memory, or a copy of it if it is on a GPU.
class HostView {
 public:
  explicit HostView(const Tensor& tensor) : device_(tensor.device()), base_(base_of(tensor)) {
    if (!is_gpu(device_)) return;
    const Extent extent = extent_of(tensor);
    original_ = base_ + extent.lowest;
    copy_ = download(device_, {original_, extent.size});
    base_ = copy_.data() - extent.lowest;
  }

  [[nodiscard]] std::byte* base() const { return base_; }
  void write_back() const { upload(device_, copy_, original_); }

 private:
  Device device_;
  std::byte* base_;
  std::byte* original_ = nullptr;
  std::vector<std::byte> copy_;
};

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
  const HostView view(tensor);
  Values values(static_cast<std::size_t>(element_count(tensor.shape())));
  double* next = values.data();
  for_each_run(tensor, [&](std::int64_t offset, std::int64_t stride, std::size_t length) {
    load_run(tensor.dtype(), view.base() + offset, stride, {next, length});
    next += length;
  });
  return values;
}

void write(const Tensor& tensor, std::span<const double> values) {
  if (std::ssize(values) != element_count(tensor.shape())) {
    throw std::logic_error(std::to_string(values.size()) + " values for a tensor of shape " +
                           to_string(tensor.shape()));
  }
  // Any byte but 0 is true, and tests try others than 1.
  if (tensor.dtype() == DType::boolean)
    return write_integers(tensor, Integers(values.begin(), values.end()));
  const HostView view(tensor);
  const double* next = values.data();
  for_each_run(tensor, [&](std::int64_t offset, std::int64_t stride, std::size_t length) {
    store_run(tensor.dtype(), view.base() + offset, stride, {next, length});
    next += length;
  });
  view.write_back();
}

Integers read_integers(const Tensor& tensor) {
  const HostView view(tensor);
  const std::int64_t unused_bits =
      is_unsigned(tensor.dtype()) ? 0 : 64 - (8 * size_of(tensor.dtype()));
  Integers values;
  values.reserve(static_cast<std::size_t>(element_count(tensor.shape())));
  for_each_offset(tensor, [&](std::int64_t offset) {
    std::int64_t value = 0;
    std::memcpy(&value, view.base() + offset, size_of(tensor.dtype()));
    values.push_back(value << unused_bits >> unused_bits);
  });
  return values;
}

void write_integers(const Tensor& tensor, const Integers& values) {
  const HostView view(tensor);
  std::size_t next = 0;
  for_each_offset(tensor, [&](std::int64_t offset) {
    std::memcpy(view.base() + offset, &values.at(next++), size_of(tensor.dtype()));
  });
  view.write_back();
}

Array::Array(DType dtype, const Dims& shape, const Dims& strides, Edge edge, std::int64_t shift) {
  const Tensor form(nullptr, dtype, shape, strides);
  const Extent extent = extent_of(form);
  const auto margin = static_cast<std::size_t>(shift * size_of(dtype));
  std::span<std::byte> bytes;
  if (is_gpu(current_device())) {
    bytes = device_.emplace(extent.size, edge, margin).bytes();
  } else {
    host_ = std::make_unique<GuardedBuffer>(extent.size, edge, margin);
    bytes = host_->bytes();
  }
  tensor_ = Tensor(bytes.data() - extent.lowest, dtype, shape, form.strides(), current_device());
}

bool Array::gaps_intact() const {
  if (unguarded_) throw std::logic_error("this array has no guards");
  if (!(device_ ? device_->surroundings_intact() : host_->surroundings_intact())) return false;
  const std::span<const std::byte> bytes = device_ ? device_->bytes() : host_->bytes();
  const std::int64_t element_size = size_of(tensor_.dtype());
  if (std::ssize(bytes) == element_count(tensor_.shape()) * element_size) return true;
  std::vector<std::byte> copy =
      device_ ? download(tensor_.device(), bytes) : std::vector(bytes.begin(), bytes.end());
  const auto base = copy.begin() + (base_of(tensor_) - bytes.data());
  for_each_offset(tensor_,
                  [&](std::int64_t offset) { std::fill_n(base + offset, element_size, kPoison); });
  return is_poison(copy);
}

}  // namespace rowjit::cases
