#include "array.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

namespace rowjit::python {

Dims strides_for(const Dims& shape, const Tensor& data) {
  if (data.contiguous() || shape != data.shape()) return {};
  Dims strides = data.strides();
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 || (strides[axis] == 0 && shape[axis] > 1)) return {};
  }
  std::array<int, kMaxRank> all = {};
  const std::span axes = std::span(all).first(shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, {}, [&](int axis) { return std::abs(strides[axis]); });
  std::int64_t step = 1;
  for (const int axis : axes) {
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

void advise_huge_pages(const Tensor& fresh) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  std::size_t bytes = size_of(fresh.dtype());
  for (const std::int64_t extent : fresh.shape()) bytes *= extent;
  if (bytes < 2 * kHugePage || fresh.device().kind != Device::Kind::cpu) return;
  // Only the huge pages that are all its own. It is advice, and may be refused.
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(fresh.data()) % kHugePage;
  madvise(static_cast<std::byte*>(fresh.data()) + head, (bytes - head) & -kHugePage, MADV_HUGEPAGE);
}

}  // namespace rowjit::python
