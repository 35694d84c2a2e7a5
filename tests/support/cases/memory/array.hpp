#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <rowjit/tensor.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/cases/floats.hpp"
#include "tests/support/cases/memory/device_buffer.hpp"
#include "tests/support/cases/memory/guarded_buffer.hpp"

namespace rowjit::cases {

std::int64_t element_count(const Dims& shape);
std::string to_string(const Dims& dims);

/// The elements of a tensor on any device, in row-major order whatever its strides.
Values read(const Tensor& tensor);
void write(const Tensor& tensor, std::span<const double> values);

/// The same for integers, or for the bits of floats.
Integers read_integers(const Tensor& tensor);
void write_integers(const Tensor& tensor, const Integers& values);

/// A tensor on the current device that owns its memory, a buffer that just spans its elements. They
/// and the gaps between them start as poison.
class Array {
 public:
  /// `shift` elements lie between the array and the guard page at `edge`.
  Array(DType dtype, const Dims& shape, const Dims& strides = {}, Edge edge = Edge::end,
        std::int64_t shift = 0);
  /// A view of `memory`, which has no guards.
  Array(std::shared_ptr<void> memory, const Tensor& view)
      : unguarded_(std::move(memory)), tensor_(view) {}

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  /// Whether every accessible byte outside the elements is still poison.
  [[nodiscard]] bool gaps_intact() const;

 private:
  // One of the three.
  std::shared_ptr<void> unguarded_;
  std::unique_ptr<GuardedBuffer> host_;
  std::optional<DeviceBuffer> device_;
  Tensor tensor_;
};

}  // namespace rowjit::cases
