#pragma once

#include <cstdint>
#include <memory>
#include <rowjit/tensor.hpp>
#include <span>
#include <string>

#include "tests/support/floats.hpp"
#include "tests/support/guarded_buffer.hpp"

namespace rowjit::test {

std::int64_t element_count(const Dims& shape);
std::string to_string(const Dims& dims);

/// The elements of a CPU tensor, in row-major order whatever its strides.
Values read(const Tensor& tensor);
void write(const Tensor& tensor, std::span<const double> values);

/// A tensor that owns its memory, a GuardedBuffer that just spans its elements. They and the gaps
/// between them start as poison.
class Array {
 public:
  /// `shift` elements lie between the array and the guard page at `edge`.
  Array(DType dtype, const Dims& shape, const Dims& strides = {}, Edge edge = Edge::end,
        std::int64_t shift = 0);

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  /// Whether every accessible byte outside the elements is still poison.
  [[nodiscard]] bool gaps_intact() const;

 private:
  std::unique_ptr<GuardedBuffer> buffer_;
  Tensor tensor_;
};

}  // namespace rowjit::test
