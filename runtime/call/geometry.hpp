// A call's memory as rows by columns, with the axes that are contiguous merged.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "jit/layout.hpp"
#include "runtime/call/call.hpp"

namespace rowjit::runtime {

using ir::PerAxis;

/// Some of a tensor's axes, the innermost first. There is at least one.
struct Axes {
  int rank;
  PerAxis extents;
};

/// Only the parts in use are initialized: it is made on every call.
struct Geometry {
  struct Operand {
    std::byte* data;
    std::int64_t element_bytes;
    DType dtype;
    int parameter;
    ir::AxisSet axes;  ///< 0 if only scalar stages can reach it.
    bool output;
    /// It takes the terms of a sum, which lie in the workspace. Its strides here are 0.
    bool summed;
    bool dense_columns;
    PerAxis row_strides, column_strides;  ///< In bytes; 0 along the axes that it lacks.
  };

  std::int64_t rows, cols;
  Axes row_axes, column_axes;
  jit::Layout layout;  ///< Contiguous or strided, whichever suits best.
  /// If the rows are not taken in row-major order: the data's row axes, the innermost first.
  int reordered;
  std::array<int, kMaxRank> row_order;
  bool sums_rows;  ///< For each column, and in order.
  int size;
  std::array<Operand, ir::kMaxOperands> operands;  ///< Those that are given, as in the Program.

  /// Whether a kernel of that layout needs the operand copied to or from a dense buffer.
  [[nodiscard]] bool needs_packing(const Operand& operand, jit::Layout kernel) const {
    if (operand.axes == 0) return false;
    if (operand.summed) return true;
    if (operand.axes == ir::kPerRow) {
      return row_axes.extents[0] > 1 && operand.row_strides[0] != operand.element_bytes;
    }
    return !operand.dense_columns &&
           (operand.axes == ir::kPerColumn || kernel != jit::Layout::strided);
  }
};

/// If the call has no elements, only the axes of a kind that has positions mean anything.
void find_geometry(const Call& call, const Checked& checked, Geometry& geometry);

}  // namespace rowjit::runtime
