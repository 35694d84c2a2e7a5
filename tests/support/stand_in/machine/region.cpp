#include "tests/support/stand_in/machine/region.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

namespace rowjit::stand_in {
namespace {

/// Below this the heap is faster, as its pages are already there.
constexpr std::size_t kMappedBytes = std::size_t{16} << 20;

/// Calls `function` with the index of each word of a bitmap and its bits within the range.
template <class Function>
void for_bit_range(uint64_t first, uint64_t count, Function function) {
  for (const uint64_t end = first + count; first < end;) {
    const uint64_t length = std::min(32 - first % 32, end - first);
    function(first / 32, (~uint32_t{0} >> (32 - length)) << first % 32);
    first += length;
  }
}

}  // namespace

SparseBytes::SparseBytes(std::size_t size)
    : bytes_(size < kMappedBytes ? std::calloc(size + 1, 1)
                                 : mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
      size_(size) {
  if (bytes_ == nullptr || bytes_ == MAP_FAILED) throw std::bad_alloc();
}

SparseBytes::~SparseBytes() {
  if (size_ < kMappedBytes) {
    std::free(bytes_);
  } else {
    munmap(bytes_, size_);
  }
}

void SparseBytes::clear() {
  if (size_ < kMappedBytes) {
    std::memset(bytes_, 0, size_);
  } else {
    madvise(bytes_, size_, MADV_DONTNEED);
  }
}

Region::Region(uint64_t begin, uint64_t end)
    : begin_(begin),
      end_(end),
      data_(end),
      written_((end / 32 + 1) * sizeof(uint32_t)),
      history_((end / kPageBytes + 1) * sizeof(HistoryPage)) {}

template <class Function>
void Region::for_unwritten(uint64_t offset, uint64_t bytes, Function function) const {
  for_bit_range(offset, bytes, [&](uint64_t word, uint32_t bits) {
    for_lanes(bits & ~written()[word], [&](int bit) { function(word * 32 + bit - offset); });
  });
}

void Region::mark_written(uint64_t offset, uint64_t bytes) const {
  for_bit_range(offset, bytes, [&](uint64_t word, uint32_t bits) { written()[word] |= bits; });
}

void Region::read(uint64_t offset, uint64_t bytes, uint8_t* to) const {
  std::memcpy(to, data() + offset, bytes);
  for_unwritten(offset, bytes, [&](uint64_t index) { to[index] = 0xff; });
}

void Region::copy_from(uint64_t offset, const Region& from, uint64_t from_offset,
                       uint64_t bytes) const {
  std::memcpy(data() + offset, from.data() + from_offset, bytes);
  mark_written(offset, bytes);
  from.for_unwritten(from_offset, bytes, [&](uint64_t index) {
    written()[(offset + index) / 32] &= ~(uint32_t{1} << (offset + index) % 32);
  });
}

std::shared_ptr<Allocation> AddressSpace::allocate(uint64_t bytes, int device) {
  const uint64_t address = (next_number_ << kSpacingBits) + kLargestAllocation / 2 - 768;
  auto allocation = std::make_shared<Allocation>(address, bytes, device);
  allocations_[next_number_++] = allocation;
  return allocation;
}

void AddressSpace::release(const Allocation& allocation) {
  allocations_.erase(allocation.address >> kSpacingBits);
}

std::shared_ptr<Allocation> AddressSpace::find_near(uint64_t address) const {
  const auto found = allocations_.find(address >> kSpacingBits);
  return found == allocations_.end() ? nullptr : found->second;
}

std::string AddressSpace::explain_absence(uint64_t address) const {
  const uint64_t number = address >> kSpacingBits;
  const bool existed = number >= kFirstNumber && number < next_number_;
  return existed ? "memory that has been freed" : "an address that is not device memory";
}

uint64_t AddressSpace::live_bytes(int device) const {
  uint64_t bytes = 0;
  for (const auto& [number, allocation] : allocations_) {
    if (device < 0 || allocation->device == device) bytes += allocation->region.end();
  }
  return bytes;
}

}  // namespace rowjit::stand_in
