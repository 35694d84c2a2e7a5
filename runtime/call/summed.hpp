// The gradient of an input that is broadcast has the input's shape. A kernel stores a *term* for
// each element of the data, as for any other output, but into the workspace, a few rows at a time.
// The back end adds those up. So the pattern of a broadcast is no part of a kernel's key.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/call/call.hpp"

namespace rowjit::runtime {

/// A bit for each axis of `data` along which a tensor of this shape is repeated.
unsigned repeated_axes(const Dims& shape, const Dims& data);

/// A bit for each axis of the data that a parameter is summed over. Most have none.
inline unsigned summed_axes(const Call& call, int parameter) {
  const Tensor& tensor = *call.tensors[parameter];
  return call.op->parameters[parameter].gradient_of < 0 || !tensor.defined()
             ? 0
             : repeated_axes(tensor.shape(), call.data().shape());
}

/// The dtype of the terms: f64 if any tensor is, and otherwise f32.
DType term_dtype(const Call& call);

/// The strides, in elements and for each axis of the data, of terms that lie row after row.
ir::PerAxis term_strides(const Call& call, const Checked& checked);

/// Adds up the terms of a call in host memory, in an order that only the shapes decide.
class TermSums {
 public:
  TermSums(const Call& call, const Checked& checked);

  [[nodiscard]] bool empty() const { return count_ == 0; }
  /// Of the partial sums. It also suffices for fewer rows.
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  /// Threads may share the rows at multiples of this. Each must add its own in order.
  [[nodiscard]] std::int64_t row_grain() const { return grain_; }

  /// Adds some dense rows of a parameter's terms to the partial sums.
  void add(int parameter, const std::byte* terms, std::int64_t first_row, std::int64_t rows,
           std::byte* partials) const;
  /// Writes the outputs, once all rows are added.
  void store(const std::byte* partials) const;

 private:
  /// The rows are [outer, run, inner], where `run` is the innermost axes that are summed. A *slot*
  /// has `inner` rows of `width` partial sums, for up to `depth` positions of one run.
  struct Output {
    int parameter;
    unsigned axes;
    std::int64_t inner, run, depth, width;
    std::int64_t offset;  ///< Of its slots.
  };

  template <class Number>
  void add_as(const Output& output, const Number* terms, std::int64_t first_row, std::int64_t rows,
              Number* slots) const;
  template <class Number>
  void store_as(const Output& output, const Number* slots) const;

  const Call& call_;
  const Checked& checked_;
  DType dtype_ = DType::f32;
  int count_ = 0;
  std::array<Output, ir::kMaxOperands> outputs_;
  std::int64_t bytes_ = 0, grain_ = 1;
};

}  // namespace rowjit::runtime
