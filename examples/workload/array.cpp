#include "workload/array.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <new>

namespace workload {
namespace {

using rowjit::DType;

constexpr std::size_t kPage = 4096;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
// An odd number of cache lines, and far from a multiple of the page size: a store that shares its
// low 12 bits with a load just ahead of it stalls that load.
constexpr std::size_t kStagger = 327 * 64;

float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float from_f16(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7fffu;
  const float value = magnitude >= 0x7c00 ? std::bit_cast<float>(magnitude << 13 | 0x7f800000u)
                                          : std::bit_cast<float>(magnitude << 13) * 0x1p112f;
  return bits & 0x8000 ? -value : value;
}

// Scaling moves the exponent to f16's bias, subnormals included. Test data has no NaN.
std::uint16_t to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(std::abs(value) * 0x1p-112f);
  const std::uint32_t magnitude = std::min((bits + 0xfff + ((bits >> 13) & 1)) >> 13, 0x7c00u);
  return static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
}

}  // namespace

Array::Array(DType dtype, std::int64_t size, int slot, bool unaligned)
    : dtype_(dtype), bytes_(size * size_of(dtype)) {
  const std::size_t offset = slot * kStagger + (unaligned ? size_of(dtype) : 0);
  // On small pages, which cache sets a large array takes is a matter of luck.
  const std::size_t alignment = bytes_ > 8 * kPage ? kHugePage : kPage;
  const std::size_t capacity = (offset + bytes_) / alignment * alignment + alignment;
  memory_ = {static_cast<std::byte*>(std::aligned_alloc(alignment, capacity)), std::free};
  if (!memory_) throw std::bad_alloc();
  if (alignment == kHugePage) madvise(memory_.get(), capacity, MADV_HUGEPAGE);
  data_ = memory_.get() + offset;
}

Array Array::sparse(DType dtype, std::int64_t size, int slot) {
  Array array(dtype, 0, 0, false);
  array.bytes_ = size * size_of(dtype);
  const std::size_t capacity = slot * kStagger + array.bytes_;
  void* const pages = mmap(nullptr, capacity, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  madvise(pages, capacity, MADV_NOHUGEPAGE);
  array.memory_ = {static_cast<std::byte*>(pages),
                   [capacity](std::byte* memory) { munmap(memory, capacity); }};
  array.data_ = array.memory_.get() + slot * kStagger;
  return array;
}

void Array::read(std::int64_t first, std::int64_t stride, std::span<double> values) const {
  if (dtype_ == DType::f32) {
    const float* const from = static_cast<const float*>(data_) + first;
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = from[i * stride];
    return;
  }
  const std::uint16_t* const from = static_cast<const std::uint16_t*>(data_) + first;
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = dtype_ == DType::f16 ? from_f16(from[i * stride]) : from_bf16(from[i * stride]);
  }
}

void Array::write(std::int64_t first, std::int64_t stride, std::span<const double> values) {
  if (dtype_ == DType::f32) {
    float* const to = static_cast<float*>(data_) + first;
    for (std::size_t i = 0; i < values.size(); ++i) to[i * stride] = static_cast<float>(values[i]);
    return;
  }
  std::uint16_t* const to = static_cast<std::uint16_t*>(data_) + first;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto value = static_cast<float>(values[i]);
    to[i * stride] = dtype_ == DType::f16 ? to_f16(value) : to_bf16(value);
  }
}

// All ones is a NaN in every float type.
void Array::fill_with_nan() { std::memset(data_, 0xff, bytes_); }

}  // namespace workload
