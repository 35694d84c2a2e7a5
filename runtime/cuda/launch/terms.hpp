// A call with summed outputs (runtime/call/summed.hpp) runs its sweeps on a slice of the rows at a
// time. The terms of a slice stay in the L2 cache, until a small kernel has added them up.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/call/call.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

class Slices {
 public:
  /// A box of the data, whose rows are consecutive.
  struct Slice {
    ir::PerAxis starts, extents;
    std::int64_t first_row, rows;
  };

  /// A call without summed outputs is one slice.
  Slices(const Call& call, const Checked& checked, int multiprocessors);

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] Slice operator[](std::int64_t number) const;
  /// For the terms, and the totals so far.
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

  /// Where row 0 of a parameter's terms would be, if those of the slice are to be in `memory`.
  [[nodiscard]] CUdeviceptr origin_of_terms(int parameter, const Slice& slice,
                                            CUdeviceptr memory) const;
  /// Adds those terms to the totals, and writes the elements of the output that are complete.
  void add_terms(int parameter, const Slice& slice, CUdeviceptr memory, CUfunction kernel,
                 CUstream stream) const;

 private:
  const Call& call_;
  const Checked& checked_;
  // A slice has `step_` positions of the axis `cut_`, and one of each row axis ahead of that.
  int cut_ = -1;
  std::int64_t step_ = 0, count_ = 1;
  std::int64_t term_bytes_ = 0, bytes_ = 0;
  std::array<std::int64_t, ir::kMaxOperands> offsets_ = {};  // Of the terms. The totals follow.
};

}  // namespace rowjit::runtime::cuda
