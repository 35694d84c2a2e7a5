// Replaces operator new and delete. The sanitizers bring their own array and nothrow forms, which
// would not forward to the plain ones, so all are here.
#include "tests/support/allocations.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

thread_local std::uint64_t count = 0;

constexpr std::align_val_t kPlain{alignof(std::max_align_t)};

void* try_allocate(std::size_t size, std::align_val_t alignment) noexcept {
  ++count;
  void* memory = nullptr;
  const auto boundary = static_cast<std::size_t>(std::max(alignment, kPlain));
  return posix_memalign(&memory, boundary, std::max<std::size_t>(size, 1)) == 0 ? memory : nullptr;
}

void* allocate(std::size_t size, std::align_val_t alignment) {
  void* memory = try_allocate(size, alignment);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

std::uint64_t rowjit::test::allocation_count() { return count; }

using std::align_val_t, std::nothrow_t, std::size_t;

void* operator new(size_t size) { return allocate(size, kPlain); }
void* operator new[](size_t size) { return allocate(size, kPlain); }
void* operator new(size_t size, align_val_t to) { return allocate(size, to); }
void* operator new[](size_t size, align_val_t to) { return allocate(size, to); }
void* operator new(size_t size, const nothrow_t&) noexcept { return try_allocate(size, kPlain); }
void* operator new[](size_t size, const nothrow_t&) noexcept { return try_allocate(size, kPlain); }
void* operator new(size_t size, align_val_t to, const nothrow_t&) noexcept {
  return try_allocate(size, to);
}
void* operator new[](size_t size, align_val_t to, const nothrow_t&) noexcept {
  return try_allocate(size, to);
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory, align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, size_t, align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t, align_val_t) noexcept { std::free(memory); }
