// The sizes and memory of one run of a Program that groups keys.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "ir/interpret/binding.hpp"
#include "ir/program.hpp"

namespace rowjit::ir {

struct KeyedBinding {
  /// Strides are in bytes, and 0 along the axes that the operand lacks.
  struct View {
    std::byte* data;
    DType dtype;
    AxisSet axes;
    PerAxis row_strides;  ///< Along the axes of the keys; for other rows, only the first.
    std::int64_t column_stride;
  };

  std::int64_t positions, cols, entries, bags;
  /// The axes of the keys, the innermost first, merged where all operands allow it.
  int rank;
  PerAxis extents;
  int size;
  std::array<View, kMaxOperands> operands;
  std::array<double, kMaxScalars> scalars;
  std::array<std::int64_t, kMaxScalars> integers;  ///< The scalars, for an `int_scalar`.

  /// The positions along some axes. Along the groups, that is as many as there could be.
  [[nodiscard]] std::int64_t extent(AxisSet axes) const {
    const std::int64_t rows = (axes & kPerEntry) != 0             ? entries
                              : (axes & kPerBag) != 0             ? bags
                              : (axes & (kPerRow | kPerKey)) != 0 ? positions
                                                                  : 1;
    return rows * ((axes & kPerColumn) != 0 ? cols : 1);
  }

  [[nodiscard]] bool has_dense_columns() const {
    return std::all_of(operands.begin(), operands.begin() + size, [](const View& view) {
      return (view.axes & kPerColumn) == 0 || view.column_stride == size_of(view.dtype);
    });
  }

  /// The bytes from the operand's start to a position, a group, an entry or a bag.
  [[nodiscard]] std::int64_t offset(const View& view, std::int64_t row) const {
    std::int64_t bytes = 0;
    int axis = 0;
    for (; (view.axes & kPerRow) != 0 && axis + 1 < rank; row /= extents[axis++]) {
      bytes += row % extents[axis] * view.row_strides[axis];
    }
    return bytes + row * view.row_strides[axis];
  }
};

}  // namespace rowjit::ir
