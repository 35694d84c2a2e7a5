#include "runtime/call/summed.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "base/elements.hpp"
#include "base/vectorized.hpp"
#include "jit/plan.hpp"
#include "runtime/call/shapes.hpp"

namespace rowjit::runtime {
namespace {

// A partial sum takes at most kMostDepth terms, which keeps its error small. It takes fewer if
// that gives threads kLeastBlocks blocks of rows to share.
constexpr std::int64_t kLeastDepth = 4, kMostDepth = 64, kLeastBlocks = 8;

/// Some axes, the innermost first, and the steps along them in one array.
struct Steps {
  int rank = 1;
  ir::PerAxis extents = {1}, strides = {};

  void add(std::int64_t extent, std::int64_t stride) {
    ir::add_axis(rank, extents, extent, [&](auto set_stride) { set_stride(strides, stride); });
  }
  [[nodiscard]] std::int64_t count() const {
    return std::accumulate(extents.begin(), extents.begin() + rank, std::int64_t{1},
                           std::multiplies());
  }
  [[nodiscard]] std::int64_t offset(std::int64_t position) const {
    std::int64_t total = 0;
    for (int axis = 0; axis + 1 < rank; position /= extents[axis++])
      total += position % extents[axis] * strides[axis];
    return total + position * strides[rank - 1];
  }
};

bool has_axis(unsigned axes, int axis) { return (axes >> axis & 1) != 0; }

template <class Number>
void add_numbers(Number* to, const Number* from, std::int64_t count) {
  using Vector [[gnu::vector_size(32)]] = Number;
  constexpr std::int64_t kLanes = sizeof(Vector) / sizeof(Number);
  vectorized([=] {
    std::int64_t i = 0;
#pragma GCC unroll 4
    for (; i + kLanes <= count; i += kLanes) {
      Vector total, term;
      std::memcpy(&total, to + i, sizeof total);
      std::memcpy(&term, from + i, sizeof term);
      total += term;
      std::memcpy(to + i, &total, sizeof total);
    }
    for (; i < count; ++i) to[i] += from[i];
  });
}

template <class Number>
double sum_along(const Number* from, const Steps& steps) {
  constexpr int kChains = 8;
  std::array<double, kChains> chains = {};
  const std::int64_t count = steps.count(), length = steps.extents[0], step = steps.strides[0];
  for (std::int64_t start = 0; start < count; start += length) {
    const Number* const run = from + steps.offset(start);
    std::int64_t i = 0;
    for (; i + kChains <= length; i += kChains) {
#pragma GCC unroll 8
      for (int chain = 0; chain < kChains; ++chain) chains[chain] += run[(i + chain) * step];
    }
    for (; i < length; ++i) chains[0] += run[i * step];
  }
  return std::accumulate(chains.begin(), chains.end(), 0.0);
}

}  // namespace

unsigned repeated_axes(const Dims& shape, const Dims& data) {
  unsigned axes = 0;
  for (int axis = 0; axis < data.size(); ++axis) {
    const int own = axis + shape.size() - data.size();
    if (data[axis] != 1 && (own < 0 || shape[own] == 1)) axes |= 1U << axis;
  }
  return axes;
}

DType term_dtype(const Call& call) {
  for (int parameter = 0; parameter < call.size(); ++parameter) {
    if (call.dtype(parameter) == DType::f64) return DType::f64;
  }
  return DType::f32;
}

ir::PerAxis term_strides(const Call& call, const Checked& checked) {
  ir::PerAxis strides = {};
  std::int64_t along_row = 1, across_rows = checked.cols;
  for (int axis = call.data().rank() - 1; axis >= 0; --axis) {
    std::int64_t& next = checked.is_column_axis(axis) ? along_row : across_rows;
    strides[axis] = std::exchange(next, next * call.data().shape()[axis]);
  }
  return strides;
}

TermSums::TermSums(const Call& call, const Checked& checked) : call_(call), checked_(checked) {
  if (checked.contiguous) return;
  const Dims& shape = call.data().shape();
  for (int parameter = 0; parameter < call.size(); ++parameter) {
    const unsigned axes = summed_axes(call, parameter);
    if (axes == 0) continue;
    dtype_ = term_dtype(call);
    Output& output = outputs_[count_++] = {parameter, axes, 1, 1, kMostDepth, 1, bytes_};
    if (checked.rows == 0 || checked.cols == 0) continue;
    std::int64_t outer = 1;
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      if (checked.is_column_axis(axis)) {
        output.width *= has_axis(axes, axis) ? 1 : shape[axis];
      } else if (has_axis(axes, axis)) {
        (outer == 1 ? output.run : outer) *= shape[axis];
      } else {
        (output.run == 1 ? output.inner : outer) *= shape[axis];
      }
    }
    if (output.run == 1) outer = std::exchange(output.inner, 1);
    const std::int64_t positions = outer * output.run;
    output.depth = std::clamp<std::int64_t>(
        std::bit_floor(static_cast<std::uint64_t>(positions / kLeastBlocks)), kLeastDepth,
        kMostDepth);
    const std::int64_t blocks =
        std::min(positions / kLeastDepth, std::max(2 * kLeastBlocks, positions / kMostDepth));
    bytes_ += jit::padded((outer + blocks) * output.inner * output.width * size_of(dtype_));
    // Each `inner` is a product of the innermost row axes, so this stays small.
    grain_ = std::lcm(grain_, output.depth * output.inner);
  }
}

// A new slot starts with each run, and with each block of `depth` positions. So the sum of those
// two numbers tells the slots apart.
template <class Number>
void TermSums::add_as(const Output& output, const Number* terms, std::int64_t first_row,
                      std::int64_t rows, Number* slots) const {
  const std::int64_t cols = checked_.cols;
  Steps kept, summed;
  std::int64_t stride = 1;
  for (int axis = checked_.end_column_axis - 1; axis >= checked_.first_column_axis; --axis) {
    const std::int64_t extent = call_.data().shape()[axis];
    (has_axis(output.axes, axis) ? summed : kept).add(extent, stride);
    stride *= extent;
  }
  std::int64_t position = first_row / output.inner, inner = first_row % output.inner;
  std::int64_t in_run = position % output.run, in_block = position % output.depth;
  std::int64_t slot = position / output.run + position / output.depth;
  while (rows > 0) {
    const std::int64_t count = std::min(rows, output.inner - inner);
    Number* to = slots + (slot * output.inner + inner) * output.width;
    const bool starts = in_run == 0 || in_block == 0;
    if (output.width == cols) {
      starts ? void(std::copy_n(terms, count * cols, to)) : add_numbers(to, terms, count * cols);
    } else {
      for (std::int64_t row = 0; row < count; ++row) {
        for (std::int64_t column = 0; column < output.width; ++column, ++to) {
          const double sum = sum_along(terms + row * cols + kept.offset(column), summed);
          *to = static_cast<Number>(starts ? sum : *to + sum);
        }
      }
    }
    terms += count * cols;
    rows -= count;
    inner = 0;
    const auto step = [&](std::int64_t& place, std::int64_t end) {
      if (++place < end) return;
      place = 0;
      ++slot;
    };
    step(in_run, output.run);
    step(in_block, output.depth);
  }
}

template <class Number>
void TermSums::store_as(const Output& output, const Number* slots) const {
  const Tensor& tensor = *call_.tensors[output.parameter];
  const Dims& shape = call_.data().shape();
  // In the tensor, and in the rows of the data.
  Steps rows, columns, kept, summed;
  std::int64_t rows_inside = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    const bool is_summed = has_axis(output.axes, axis), is_column = checked_.is_column_axis(axis);
    if (!is_summed) {
      (is_column ? columns : rows)
          .add(shape[axis], stride_along(call_, checked_, output.parameter, axis));
    }
    if (is_column) continue;
    if (!is_summed) kept.add(shape[axis], rows_inside);
    if (is_summed && rows_inside >= output.inner * output.run) summed.add(shape[axis], rows_inside);
    rows_inside *= shape[axis];
  }
  const std::int64_t runs = checked_.rows == 0 || checked_.cols == 0 ? 0 : summed.count();
  const std::int64_t width = columns.count(), length = columns.extents[0];
  std::array<double, 256> totals;
  for (std::int64_t row = 0, end = width == 0 ? 0 : rows.count(); row < end; ++row) {
    for (std::int64_t column = 0, count = 0; column < width; column += count) {
      count = std::min(std::ssize(totals), length - column % length);
      std::fill_n(totals.begin(), count, 0.0);
      for (std::int64_t run = 0; run < runs; ++run) {
        const std::int64_t first_row = kept.offset(row) + summed.offset(run);
        const std::int64_t position = first_row / output.inner;
        for (std::int64_t block = position / output.depth;
             block * output.depth < position + output.run; ++block) {
          const std::int64_t slot = position / output.run + block;
          const Number* const from =
              slots + (slot * output.inner + first_row % output.inner) * width + column;
          vectorized([from, count, to = totals.data()] {
            for (std::int64_t i = 0; i < count; ++i) to[i] += from[i];
          });
        }
      }
      const std::int64_t offset = rows.offset(row) + columns.offset(column);
      store_run(tensor.dtype(),
                static_cast<std::byte*>(tensor.data()) + offset * size_of(tensor.dtype()),
                columns.strides[0], std::span(totals).first(count));
    }
  }
}

void TermSums::add(int parameter, const std::byte* terms, std::int64_t first_row, std::int64_t rows,
                   std::byte* partials) const {
  const Output& output =
      outputs_[ir::index_of(std::span(outputs_).first(count_), parameter, &Output::parameter)];
  const auto add_all = [&]<class Number>(Number) {
    add_as(output, reinterpret_cast<const Number*>(terms), first_row, rows,
           reinterpret_cast<Number*>(partials + output.offset));
  };
  dtype_ == DType::f64 ? add_all(0.0) : add_all(0.0F);
}

void TermSums::store(const std::byte* partials) const {
  for (const Output& output : std::span(outputs_).first(count_)) {
    const std::byte* const slots = partials + output.offset;
    dtype_ == DType::f64 ? store_as(output, reinterpret_cast<const double*>(slots))
                         : store_as(output, reinterpret_cast<const float*>(slots));
  }
}

}  // namespace rowjit::runtime
