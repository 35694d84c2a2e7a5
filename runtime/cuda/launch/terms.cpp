#include "runtime/cuda/launch/terms.hpp"

#include <algorithm>
#include <bit>

#include "jit/cuda/arguments.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/call/summed.hpp"
#include "runtime/cuda/launch/kernel.hpp"

namespace rowjit::runtime::cuda {
namespace {

// About a third of the L2 cache, which grows with the multiprocessors.
constexpr std::int64_t kTermBytesPerMultiprocessor = 128 << 10;
constexpr std::int64_t kTermBytes = sizeof(float), kTotalBytes = sizeof(double);
// A lane takes at least this many terms. If neighbouring terms are of different elements, a block
// takes enough of those to fill a sector of the cache.
constexpr std::int64_t kTermsPerLane = 8, kElementsPerSector = 8;

}  // namespace

Slices::Slices(const Call& call, const Checked& checked, int multiprocessors)
    : call_(call), checked_(checked) {
  std::int64_t outputs = 0;
  for (int parameter = 0; parameter < call.size(); ++parameter)
    outputs += summed_axes(call, parameter) != 0 ? 1 : 0;
  if (outputs == 0 || checked.rows == 0 || checked.cols == 0) return;

  const std::int64_t most_rows = std::clamp<std::int64_t>(
      multiprocessors * kTermBytesPerMultiprocessor / (outputs * kTermBytes * checked.cols), 1,
      checked.rows);
  const Dims& shape = call.data().shape();
  std::int64_t rows_inside = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (checked.is_column_axis(axis)) continue;
    if (cut_ >= 0) {
      count_ *= shape[axis];
    } else if (rows_inside * shape[axis] > most_rows) {
      cut_ = axis;
      step_ = most_rows / rows_inside;
      count_ = jit::divide_up(shape[axis], step_);
    }
    rows_inside *= shape[axis];
  }
  term_bytes_ = jit::padded(most_rows * checked.cols * kTermBytes);
  for (int parameter = 0; parameter < call.size(); ++parameter) {
    if (summed_axes(call, parameter) == 0) continue;
    std::int64_t totals = count_ > 1 ? 1 : 0;
    for (const std::int64_t extent : call.tensors[parameter]->shape()) totals *= extent;
    offsets_[parameter] = bytes_;
    bytes_ += term_bytes_ + jit::padded(totals * kTotalBytes);
  }
}

Slices::Slice Slices::operator[](std::int64_t number) const {
  const Dims& shape = call_.data().shape();
  Slice slice = {{}, {}, 0, 1};
  std::int64_t rows_inside = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    slice.extents[axis] = shape[axis];
    if (checked_.is_column_axis(axis)) continue;
    if (axis <= cut_) {
      const std::int64_t step = axis == cut_ ? step_ : 1, steps = jit::divide_up(shape[axis], step);
      slice.starts[axis] = number % steps * step;
      slice.extents[axis] = std::min(step, shape[axis] - slice.starts[axis]);
      number /= steps;
    }
    slice.first_row += slice.starts[axis] * rows_inside;
    slice.rows *= slice.extents[axis];
    rows_inside *= shape[axis];
  }
  return slice;
}

CUdeviceptr Slices::origin_of_terms(int parameter, const Slice& slice, CUdeviceptr memory) const {
  return memory + offsets_[parameter] - slice.first_row * checked_.cols * kTermBytes;
}

void Slices::add_terms(int parameter, const Slice& slice, CUdeviceptr memory, CUfunction kernel,
                       CUstream stream) const {
  using jit::cuda::kTermThreads;
  const Tensor& tensor = *call_.tensors[parameter];
  const Dims& shape = call_.data().shape();
  const unsigned axes = summed_axes(call_, parameter);
  const ir::PerAxis strides = term_strides(call_, checked_);
  jit::cuda::TermArguments arguments = {};
  arguments.terms = memory + offsets_[parameter];
  arguments.totals = arguments.terms + term_bytes_;
  arguments.output = reinterpret_cast<std::uintptr_t>(tensor.data());
  arguments.kept = arguments.summed = {.extents = {1}, .term_strides = {}, .count = 1, .rank = 1};
  arguments.starts = arguments.ends = true;
  std::int64_t total_stride = kTotalBytes;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    const bool is_summed = (axes >> axis & 1) != 0;
    const std::int64_t start = slice.starts[axis], extent = slice.extents[axis];
    const std::int64_t output_stride =
        stride_along(call_, checked_, parameter, axis) * size_of(tensor.dtype());
    jit::cuda::TermAxes& own = is_summed ? arguments.summed : arguments.kept;
    own.count *= extent;
    ir::add_axis(own.rank, own.extents, extent, [&](auto set_stride) {
      set_stride(own.term_strides, strides[axis] * kTermBytes);
      if (is_summed) return;
      set_stride(arguments.total_strides, total_stride);
      set_stride(arguments.output_strides, output_stride);
    });
    if (is_summed) {
      arguments.starts = arguments.starts && start == 0;
      arguments.ends = arguments.ends && start + extent == shape[axis];
    } else {
      arguments.totals += start * total_stride;
      arguments.output += start * output_stride;
      total_stride *= shape[axis];
    }
  }
  if (arguments.kept.count == 0) return;
  arguments.rounding = tensor.dtype() == DType::f16    ? jit::cuda::kToF16
                       : tensor.dtype() == DType::bf16 ? jit::cuda::kToBf16
                                                       : jit::cuda::kToF32;
  const std::int64_t least_side =
      arguments.summed.term_strides[0] == kTermBytes ? 1 : kElementsPerSector;
  const std::uint64_t lanes = std::bit_floor<std::uint64_t>(std::clamp<std::int64_t>(
      arguments.summed.count / kTermsPerLane, 1, kTermThreads / least_side));
  arguments.side_bits = std::countr_zero(kTermThreads / lanes);
  const std::int64_t blocks =
      jit::divide_up(arguments.kept.count, std::int64_t{1} << arguments.side_bits);
  check_grid(blocks, checked_.rows);
  KernelLaunch{kernel, stream, &arguments, kTermThreads}.run(blocks);
}

}  // namespace rowjit::runtime::cuda
