#include "tests/support/cases/memory/guarded_buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <new>

namespace rowjit::cases {

bool is_poison(std::span<const std::byte> bytes) {
  return bytes.empty() || (bytes[0] == kPoison &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

GuardedBuffer::GuardedBuffer(std::size_t size, Edge edge, std::size_t margin) {
  constexpr std::size_t kHugePageBytes = 2 << 20;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t inner = (size + margin + page - 1) / page * page;
  const std::size_t outer = inner + (2 * page);
  void* base = mmap(nullptr, outer, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  mapping_ = {static_cast<std::byte*>(base), outer};
  accessible_ = mapping_.subspan(page, inner);
  // qemu-user refuses an empty range.
  if (inner > 0 && mprotect(accessible_.data(), inner, PROT_READ | PROT_WRITE) != 0) {
    munmap(base, outer);
    throw std::bad_alloc();
  }
  // Both only spare page faults, and may fail.
  if (inner >= kHugePageBytes) madvise(accessible_.data(), inner, MADV_HUGEPAGE);
#ifdef MADV_POPULATE_WRITE
  if (inner > page) madvise(accessible_.data(), inner, MADV_POPULATE_WRITE);
#endif
  std::memset(accessible_.data(), static_cast<int>(kPoison), inner);
  bytes_ = accessible_.subspan(edge == Edge::start ? margin : inner - margin - size, size);
}

GuardedBuffer::~GuardedBuffer() { munmap(mapping_.data(), mapping_.size()); }

bool GuardedBuffer::surroundings_intact() const {
  const auto before = static_cast<std::size_t>(bytes_.data() - accessible_.data());
  return is_poison(accessible_.first(before)) &&
         is_poison(accessible_.subspan(before + bytes_.size()));
}

}  // namespace rowjit::cases
