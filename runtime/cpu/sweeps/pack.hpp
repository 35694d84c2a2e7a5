// Copies between any strides and the dense rows that kernels take.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/call/geometry.hpp"

namespace rowjit::runtime {

/// Strides are in bytes.
struct CopyLoop {
  std::int64_t count, from_stride, to_stride;
};

/// Elements have `size` bytes. The two sides must not overlap.
void copy_elements(const std::byte* from, std::byte* to, std::int64_t size, CopyLoop outer,
                   CopyLoop inner);
/// Elements are converted if the dtypes differ.
void copy_elements(const std::byte* from, DType from_dtype, std::byte* to, DType to_dtype,
                   CopyLoop outer, CopyLoop inner);

/// Copies `rows` rows of an operand, along the innermost row axis from `first`. An input goes to
/// `dense`, and an output comes from it.
void transfer(const Geometry& geometry, const Geometry::Operand& operand, std::byte* first,
              std::int64_t rows, std::byte* dense, DType dtype, DType dense_dtype);

}  // namespace rowjit::runtime
