#include "runtime/cpu/code_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

namespace rowjit::runtime {
namespace {

std::size_t page_bytes() { return static_cast<std::size_t>(getpagesize()); }

/// Writable pages, mapped many at a time, which saves 10 us on a compile. There is no lock for a
/// fork to catch held: the spare pages are one word, their address plus their number.
void* take_pages(std::size_t bytes) {
  constexpr std::size_t kSparePages = 15;
  static std::atomic<std::uintptr_t> spare = 0;
  const std::size_t page = page_bytes(), pages = bytes / page;
  for (std::uintptr_t seen = spare.load(); seen % page >= pages;) {
    if (spare.compare_exchange_weak(seen, seen + bytes - pages))
      return reinterpret_cast<void*>(seen - seen % page);
  }
  void* const start = mmap(nullptr, bytes + kSparePages * page, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  const std::uintptr_t old =
      spare.exchange(reinterpret_cast<std::uintptr_t>(start) + bytes + kSparePages);
  if (old % page > 0) munmap(reinterpret_cast<void*>(old - old % page), old % page * page);
  return start;
}

void* map_anonymous(std::span<const std::uint8_t> code, std::size_t bytes) {
  void* const start = take_pages(bytes);
  if (start == nullptr) return nullptr;
  std::ranges::copy(code, static_cast<std::uint8_t*>(start));
  if (mprotect(start, bytes, PROT_READ | PROT_EXEC) == 0) return start;
  munmap(start, bytes);
  return nullptr;
}

/// Policies that forbid making a written page executable still let a file be mapped.
void* map_file(std::span<const std::uint8_t> code, std::size_t bytes) {
  const int file = memfd_create("rowjit", MFD_CLOEXEC);
  if (file < 0) return nullptr;
  void* start = MAP_FAILED;
  if (write(file, code.data(), code.size()) == std::ssize(code)) {
    start = mmap(nullptr, bytes, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
  }
  const int error = errno;
  close(file);
  errno = error;
  return start == MAP_FAILED ? nullptr : start;
}

}  // namespace

CodePages::CodePages(std::span<const std::uint8_t> code) {
  bytes_ = (std::max<std::size_t>(code.size(), 1) + page_bytes() - 1) / page_bytes() * page_bytes();
  start_ = map_anonymous(code, bytes_);
  if (start_ == nullptr) start_ = map_file(code, bytes_);
  if (start_ == nullptr) error_ = errno;
}

CodePages::~CodePages() {
  if (start_ != nullptr) munmap(start_, bytes_);
}

}  // namespace rowjit::runtime
