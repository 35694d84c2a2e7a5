// Copies between any strides and the dense rows that kernels take.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/call/geometry.hpp"

namespace rowjit::runtime {

/// Copies `rows` rows of an operand, along the innermost row axis from `first`. An input goes to
/// `dense`, and an output comes from it. Elements are converted if the dtypes differ.
void transfer(const Geometry& geometry, const Geometry::Operand& operand, std::byte* first,
              std::int64_t rows, std::byte* dense, DType dtype, DType dense_dtype);

}  // namespace rowjit::runtime
