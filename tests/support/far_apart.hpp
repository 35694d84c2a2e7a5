// Tensors whose elements lie further apart than 32 bits reach.
#pragma once

#include <memory>

#include "tests/support/check.hpp"

namespace rowjit::test {

inline constexpr std::int64_t kFar = std::int64_t{1} << 31;

/// A tensor of which only the elements that have been asked for have memory. No other page is
/// accessible on the CPU, and nothing else is initialized on the stand-in.
class SparseArray {
 public:
  SparseArray(DType dtype, const Dims& shape, const Dims& strides);

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  /// `count` neighbouring elements, `offset` elements after the first.
  [[nodiscard]] Tensor run_at(std::int64_t offset, std::int64_t count) const;

 private:
  std::shared_ptr<void> memory_;
  Tensor tensor_;
};

/// Checks a call in which the named operands, of rank 1 or 2, have these strides. It is skipped,
/// with a warning, on a GPU that is too small.
void check_far_apart(const Problem& problem, const Context& context, const ByName<Dims>& strides);
/// The same strides for every operand that has an element for each of the data's.
void check_far_apart(const Problem& problem, const Context& context, const Dims& strides);

}  // namespace rowjit::test
