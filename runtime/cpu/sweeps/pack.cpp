#include "runtime/cpu/sweeps/pack.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>

#include "base/elements.hpp"

namespace rowjit::runtime {
namespace {

// A tile has this many elements on a side: of f32, a line of the cache.
constexpr std::int64_t kTileSide = 16;
// So many lines fit in one set of the cache.
constexpr std::int64_t kBand = 8;

template <std::int64_t kValue>
using Constant = std::integral_constant<std::int64_t, kValue>;

/// A stride may be a Constant, for a loop that the compiler can vectorize.
template <class Element, class FromStride, class ToStride>
void copy_runs(const std::byte* from, std::byte* to, CopyLoop outer, std::int64_t count,
               FromStride from_stride, ToStride to_stride) {
  for (std::int64_t i = 0; i < outer.count; ++i) {
    const std::byte* __restrict const source = from + i * outer.from_stride;
    std::byte* __restrict const target = to + i * outer.to_stride;
#pragma GCC unroll 4
    for (std::int64_t j = 0; j < count; ++j)
      std::memcpy(target + j * to_stride, source + j * from_stride, sizeof(Element));
  }
}

/// Elements in a vector of 16 bytes, which every processor has.
template <class Element>
constexpr std::int64_t kLanes = 16 / sizeof(Element);

/// Transposes a square of one vector on a side, in registers.
template <class Element, std::size_t... kLane>
[[gnu::always_inline]] inline void transpose_square(const std::byte* from, std::int64_t from_stride,
                                                    std::byte* to, std::int64_t to_stride,
                                                    std::index_sequence<kLane...> /*lanes*/) {
  using Vector [[gnu::vector_size(16)]] = Element;
  constexpr std::size_t kCount = sizeof...(kLane), kHalf = kCount / 2;
  Vector rows[kCount], mixed[kCount];
  (std::memcpy(&rows[kLane], from + std::int64_t{kLane} * from_stride, 16), ...);
#pragma GCC unroll 4
  for (std::size_t round = 1; round < kCount; round *= 2) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kHalf; ++i) {
      const Vector a = rows[i], b = rows[i + kHalf];
      mixed[2 * i] = Vector{(kLane % 2 == 0 ? a[kLane / 2] : b[kLane / 2])...};
      mixed[2 * i + 1] = Vector{(kLane % 2 == 0 ? a[kHalf + kLane / 2] : b[kHalf + kLane / 2])...};
    }
    ((rows[kLane] = mixed[kLane]), ...);
  }
  (std::memcpy(to + std::int64_t{kLane} * to_stride, &rows[kLane], 16), ...);
}

/// By way of a buffer, so that each line on either side is visited once. At a stride of a power of
/// two, the cache cannot hold all the lines of a tile.
template <class Element, std::int64_t kSide>
void transpose_tile(const std::byte* from, std::int64_t from_stride, std::byte* to,
                    std::int64_t to_stride) {
  constexpr std::int64_t kSize = sizeof(Element), kRowBytes = kSide * kSize;
  alignas(64) std::array<std::byte, kSide * kRowBytes> tile;
  for (std::int64_t j = 0; j < kSide; j += kLanes<Element>) {
    for (std::int64_t i = 0; i < kSide; i += kLanes<Element>) {
      transpose_square<Element>(from + j * from_stride + i * kSize, from_stride,
                                tile.data() + i * kRowBytes + j * kSize, kRowBytes,
                                std::make_index_sequence<kLanes<Element>>());
    }
  }
  for (std::int64_t i = 0; i < kSide; ++i)
    std::memcpy(to + i * to_stride, tile.data() + i * kRowBytes, kRowBytes);
}

/// `outer` is dense in the source, and `inner` in the target. Both have at least `kSide` elements,
/// and the last tile of each overlaps the one before it.
template <class Element, std::int64_t kSide>
void transpose(const std::byte* from, std::byte* to, CopyLoop outer, CopyLoop inner) {
  // The shorter loop goes inside, so that the lines which its tiles share are still in the cache.
  const auto [few, many] =
      outer.count <= inner.count ? std::pair(outer, inner) : std::pair(inner, outer);
  for (std::int64_t a = 0; a < many.count; a += kSide) {
    const std::int64_t j = std::min(a, many.count - kSide);
    for (std::int64_t b = 0; b < few.count; b += kSide) {
      const std::int64_t i = std::min(b, few.count - kSide);
      transpose_tile<Element, kSide>(from + i * few.from_stride + j * many.from_stride,
                                     inner.from_stride, to + i * few.to_stride + j * many.to_stride,
                                     outer.to_stride);
    }
  }
}

template <class Element>
void copy(const std::byte* from, std::byte* to, CopyLoop outer, CopyLoop inner) {
  constexpr std::int64_t kSize = sizeof(Element), kSquare = kLanes<Element>;
  if (inner.count == 1 ||
      (outer.count > 1 && std::abs(outer.to_stride) < std::abs(inner.to_stride))) {
    std::swap(outer, inner);
  }
  if (inner.to_stride < 0) {
    from += (inner.count - 1) * inner.from_stride;
    to += (inner.count - 1) * inner.to_stride;
    inner = {inner.count, -inner.from_stride, -inner.to_stride};
  }
  const auto copy_if_step_is = [&]<std::int64_t kStep>(Constant<kStep>) {
    if (inner.to_stride != kSize || inner.from_stride != kStep * kSize) return false;
    copy_runs<Element>(from, to, outer, inner.count, Constant<kStep * kSize>(), Constant<kSize>());
    return true;
  };
  // Dense, repeated, reversed, and every other element.
  if (inner.count >= kSquare &&
      (copy_if_step_is(Constant<1>()) || copy_if_step_is(Constant<0>()) ||
       copy_if_step_is(Constant<-1>()) || copy_if_step_is(Constant<2>()))) {
    return;
  }
  const std::int64_t least = std::min(outer.count, inner.count);
  if (outer.from_stride == kSize && inner.to_stride == kSize && least >= kSquare) {
    return least >= kTileSide ? transpose<Element, kTileSide>(from, to, outer, inner)
                              : transpose<Element, kSquare>(from, to, outer, inner);
  }
  // What is left goes element by element. If the two sides run different ways, it goes in bands
  // whose lines stay in the cache, along the longer loop.
  const bool crossed = least > 1 && outer.from_stride != 0 &&
                       std::abs(outer.from_stride) < std::abs(inner.from_stride);
  if (crossed && inner.count < kBand && outer.count > inner.count) std::swap(outer, inner);
  const std::int64_t band = !crossed ? inner.count : outer.count < kBand ? 32 * kBand : kBand;
  for (std::int64_t j = 0; j < inner.count; j += band) {
    copy_runs<Element>(from + j * inner.from_stride, to + j * inner.to_stride, outer,
                       std::min(band, inner.count - j), inner.from_stride, inner.to_stride);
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

void copy_elements(const std::byte* from, std::byte* to, std::int64_t size, CopyLoop outer,
                   CopyLoop inner) {
  (size == 8   ? copy<std::uint64_t>
   : size == 4 ? copy<std::uint32_t>
   : size == 2 ? copy<std::uint16_t>
               : copy<std::uint8_t>)(from, to, outer, inner);
}

void copy_elements(const std::byte* from, DType from_dtype, std::byte* to, DType to_dtype,
                   CopyLoop outer, CopyLoop inner) {
  from_dtype == to_dtype ? copy_elements(from, to, size_of(to_dtype), outer, inner)
                         : convert(from, from_dtype, to, to_dtype, outer, inner);
}

void transfer(const Geometry& geometry, const Geometry::Operand& operand, std::byte* first,
              std::int64_t rows, std::byte* dense, DType dtype, DType dense_dtype) {
  const bool per_row = operand.axes == ir::kPerRow;
  const std::int64_t size = size_of(dense_dtype), cols = per_row ? 1 : geometry.cols;
  const Axes& axes = geometry.column_axes;
  // The rows, then the column axes from the innermost, each as it would be for an input.
  std::array<CopyLoop, kMaxRank + 1> loops;
  int count = 0;
  loops[count++] = {rows, operand.row_strides[0], cols * size};
  loops[count++] = {per_row ? 1 : axes.extents[0], operand.column_strides[0], size};
  for (int axis = 1; !per_row && axis < axes.rank; ++axis, ++count) {
    loops[count] = {axes.extents[axis], operand.column_strides[axis],
                    loops[count - 1].count * loops[count - 1].to_stride};
  }
  // Each copy takes the buffer's dense axis, and of the others the one that is densest in the
  // operand. The inner loop follows the operand's memory, as the buffer is in cache.
  const auto distance = [](const CopyLoop& loop) {
    return loop.count == 1 || loop.from_stride == 0 ? std::numeric_limits<std::int64_t>::max()
                                                    : std::abs(loop.from_stride);
  };
  for (int i = 2; i < count; ++i) {
    if (distance(loops[i]) < distance(loops[0])) std::swap(loops[0], loops[i]);
  }
  if (per_row || distance(loops[0]) < std::abs(loops[1].from_stride)) std::swap(loops[0], loops[1]);
  for (int i = 0; operand.output && i < count; ++i)
    std::swap(loops[i].from_stride, loops[i].to_stride);

  const std::byte* from = operand.output ? dense : first;
  std::byte* to = operand.output ? first : dense;
  if (operand.output) std::swap(dtype, dense_dtype);
  std::array<std::int64_t, kMaxRank + 1> position = {};
  for (int i = 0; i < count;) {
    copy_elements(from, dtype, to, dense_dtype, loops[0], loops[1]);
    for (i = 2; i < count; ++i) {
      const bool wraps = ++position[i] == loops[i].count;
      const std::int64_t step = wraps ? 1 - std::exchange(position[i], 0) : 1;
      from += step * loops[i].from_stride;
      to += step * loops[i].to_stride;
      if (!wraps) break;
    }
  }
}

}  // namespace rowjit::runtime
