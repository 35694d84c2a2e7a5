#include "runtime/cpu/sweeps/pack.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>

#include "base/elements.hpp"

namespace rowjit::runtime {
namespace {

template <std::size_t kBytes>
void copy(const std::byte* from, std::byte* to, CopyLoop outer, CopyLoop inner) {
  for (std::int64_t i = 0; i < outer.count; ++i) {
    const std::byte* const source = from + i * outer.from_stride;
    std::byte* const target = to + i * outer.to_stride;
#pragma GCC unroll 4
    for (std::int64_t j = 0; j < inner.count; ++j) {
      std::memcpy(target + j * inner.to_stride, source + j * inner.from_stride, kBytes);
    }
  }
}

void convert(const std::byte* from, DType from_dtype, std::byte* to, DType to_dtype, CopyLoop outer,
             CopyLoop inner) {
  constexpr std::int64_t kBlock = 256;
  std::array<double, kBlock> block;
  for (std::int64_t i = 0; i < outer.count; ++i) {
    for (std::int64_t j = 0; j < inner.count; j += kBlock) {
      const std::span values = std::span(block).first(std::min(kBlock, inner.count - j));
      load_run(from_dtype, from + i * outer.from_stride + j * inner.from_stride,
               inner.from_stride / size_of(from_dtype), values);
      store_run(to_dtype, to + i * outer.to_stride + j * inner.to_stride,
                inner.to_stride / size_of(to_dtype), values);
    }
  }
}

}  // namespace

void copy_elements(const std::byte* from, DType from_dtype, std::byte* to, DType to_dtype,
                   CopyLoop outer, CopyLoop inner) {
  if (from_dtype != to_dtype) return convert(from, from_dtype, to, to_dtype, outer, inner);
  const std::int64_t size = size_of(to_dtype);
  (size == 8   ? copy<8>
   : size == 4 ? copy<4>
   : size == 2 ? copy<2>
               : copy<1>)(from, to, outer, inner);
}

void transfer(const Geometry& geometry, const Geometry::Operand& operand, std::byte* first,
              std::int64_t rows, std::byte* dense, DType dtype, DType dense_dtype) {
  const bool per_row = operand.axes == ir::kPerRow;
  const std::int64_t size = size_of(dense_dtype), cols = per_row ? 1 : geometry.cols;
  const Axes& axes = geometry.column_axes;
  CopyLoop outer = {rows, operand.row_strides[0], cols * size};
  CopyLoop inner = {per_row ? 1 : axes.extents[0], operand.column_strides[0], size};
  const std::int64_t run = inner.count;
  // The inner loop follows the operand's memory, as the buffer is in cache.
  if (per_row || (rows > 1 && outer.from_stride != 0 &&
                  std::abs(outer.from_stride) < std::abs(inner.from_stride))) {
    std::swap(outer, inner);
  }
  if (operand.output) {
    std::swap(outer.from_stride, outer.to_stride);
    std::swap(inner.from_stride, inner.to_stride);
  }
  for (std::int64_t column = 0; column < cols; column += run) {
    std::byte* own = first;
    std::int64_t position = column / run;
    for (int axis = 1; position > 0; position /= axes.extents[axis++]) {
      own += position % axes.extents[axis] * operand.column_strides[axis];
    }
    std::byte* const buffer = dense + column * size;
    operand.output ? copy_elements(buffer, dense_dtype, own, dtype, outer, inner)
                   : copy_elements(own, dtype, buffer, dense_dtype, outer, inner);
  }
}

}  // namespace rowjit::runtime
