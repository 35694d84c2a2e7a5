// Replaces operator new and delete. The sanitizers bring their own array and nothrow forms, which
// would not forward to the plain ones, so all are here.
#include "tests/support/allocations.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

namespace {

thread_local std::uint64_t count = 0, failing = 0;
thread_local bool driver_is_exempt = false;

constexpr std::align_val_t kPlain{alignof(std::max_align_t)};

bool called_by_driver() {
  std::array<void*, 64> frames;
  const int depth = backtrace(frames.data(), frames.size());
  return std::any_of(frames.begin(), frames.begin() + depth, [](void* frame) {
    Dl_info info;
    return dladdr(frame, &info) != 0 && std::strstr(info.dli_fname, "libcuda.so") != nullptr;
  });
}

void* try_allocate(std::size_t size, std::align_val_t alignment) noexcept {
  if (!driver_is_exempt || !called_by_driver()) ++count;
  if (failing > 0 && --failing == 0) return nullptr;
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

bool rowjit::test::fail_allocation(std::uint64_t nth) { return std::exchange(failing, nth) > 0; }

std::uint64_t rowjit::test::allocations_outside_driver(const std::function<void()>& action) {
  const std::uint64_t before = count;
  driver_is_exempt = true;
  action();
  driver_is_exempt = false;
  return count - before;
}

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
