#include "runtime/cpu/sweeps/choices.hpp"

#include <algorithm>
#include <span>

#include "runtime/cpu/features.hpp"
#include "runtime/cpu/share_out.hpp"

namespace rowjit::runtime {
namespace {

using jit::Layout;

// Packed rows should stay in L2.
constexpr std::int64_t kBatchElements = 32 << 10;
// But where rows lie side by side, a batch should take whole lines of them.
constexpr std::int64_t kSideBySideRows = 16, kSideBySideElements = 1 << 20;

/// Whether an operand for each element must go through a buffer to be converted.
bool converts_elements(const Call& call, const Checked& checked, const Geometry& geometry) {
  const DType lane = checked.has_f64() ? DType::f64 : DType::f32;
  return std::ranges::any_of(std::span(geometry.operands).first(geometry.size),
                             [&](const Geometry::Operand& operand) {
                               const DType dtype = call.tensors[operand.parameter]->dtype();
                               return operand.axes == ir::kPerElement &&
                                      jit::cpu::dtype_in_code(dtype, operand.output, lane) != dtype;
                             });
}

}  // namespace

bool may_split(const Geometry& geometry, int threads) {
  return threads > 1 && geometry.cols >= kLeastSplitColumns;
}

Layout choose_layout(const Call& call, const Checked& checked, const Geometry& geometry,
                     int threads) {
  if (geometry.layout == Layout::strided && converts_elements(call, checked, geometry))
    return Layout::contiguous;
  if (geometry.layout != Layout::contiguous || !may_split(geometry, threads))
    return geometry.layout;
  const std::int64_t shares =
      geometry.sums_rows ? divide_up(geometry.rows, jit::cpu::kRowsPerPartial) : geometry.rows;
  const int workers = workers_for(geometry.rows * geometry.cols, threads);
  const std::int64_t parts = std::min<std::int64_t>(workers, geometry.cols / kColumnsPerPart);
  // Split if that beats whole rows by a quarter, which pays for its lack of overlap.
  return 4 * divide_up(shares, workers) * parts > 5 * shares ? Layout::split : Layout::contiguous;
}

bool goes_row_by_row(const Geometry& geometry) {
  constexpr std::int64_t kLargeCache = 2 << 20;
  std::int64_t bytes = 0;
  for (int i = 0; i < geometry.size; ++i) {
    const Geometry::Operand& operand = geometry.operands[i];
    if (operand.axes == ir::kPerElement) bytes += geometry.cols * operand.element_bytes;
  }
  const std::int64_t cache = host_cpu().l2_bytes;
  return geometry.layout == Layout::contiguous && cache >= kLargeCache && 5 * bytes > 2 * cache &&
         2 * bytes <= 3 * cache;
}

std::int64_t packed_rows(const Geometry& geometry) {
  const bool side_by_side = std::ranges::any_of(
      std::span(geometry.operands).first(geometry.size), [&](const Geometry::Operand& operand) {
        // Along any axis, or a call with fewer rows could need more workspace.
        return operand.axes == ir::kPerElement &&
               std::count(operand.row_strides.begin(),
                          operand.row_strides.begin() + geometry.row_axes.rank,
                          operand.element_bytes) > 0;
      });
  const std::int64_t least =
      side_by_side
          ? std::clamp<std::int64_t>(kSideBySideElements / geometry.cols, 1, kSideBySideRows)
          : 1;
  const std::int64_t rows = std::clamp(kBatchElements / geometry.cols, least, kMaxBatchRows);
  return rows >= 16 ? rows & -16 : rows;
}

jit::cpu::Stream choose_stream(const jit::cpu::Plan& plan, const Geometry& geometry,
                               unsigned packed) {
  using enum jit::cpu::Stream;
  // A strided store that must wait for its line waits longer, as no prefetcher foresees it.
  const bool strided = plan.variant.layout == Layout::strided;
  const std::int64_t least = strided ? kStreamBytes / 2 : kStreamBytes;
  if (size_of(plan.precision) * geometry.rows * geometry.cols < least) return kStreamNothing;
  const Geometry::Operand* first = nullptr;
  std::int64_t bytes = 0;
  // Their low bits are 0 if the rows of all outputs are whole lines, and if they lie alike in
  // lines.
  std::uint64_t ragged = 0, unlike = 0;
  for (int i = 0; i < geometry.size; ++i) {
    const Geometry::Operand& operand = geometry.operands[i];
    if (!operand.output || operand.axes != ir::kPerElement) continue;
    // In place, the lines are in cache already.
    const auto is_replaced = [&](const Geometry::Operand& other) {
      return other.data == operand.data;
    };
    if ((packed >> i & 1) != 0 || std::any_of(geometry.operands.data(), &operand, is_replaced))
      return kStreamNothing;
    if (strided && operand.column_strides[0] % jit::kLineBytes != 0) return kStreamNothing;
    const auto address = reinterpret_cast<std::uintptr_t>(operand.data);
    if (address % operand.element_bytes != 0) return kStreamNothing;  // No element starts a line.
    if (first == nullptr) first = &operand;
    bytes += geometry.rows * geometry.cols * operand.element_bytes;
    ragged |= address | geometry.cols * operand.element_bytes;
    unlike |= (operand.data - first->data) | (operand.element_bytes - first->element_bytes);
    for (int axis = 0; axis < geometry.row_axes.rank; ++axis) {
      ragged |= operand.row_strides[axis];
      unlike |= operand.row_strides[axis] - first->row_strides[axis];
    }
  }
  if (bytes < least) return kStreamNothing;
  // A strided kernel may be started at any row, so it must find the lines itself.
  if (!strided && ragged % jit::kLineBytes == 0) return kStreamWholeRows;
  return unlike % jit::kLineBytes == 0 ? kStreamInnerLines : kStreamNothing;
}

}  // namespace rowjit::runtime
