#include "runtime/code_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace rowjit::runtime {
namespace {

void* map_anonymous(std::span<const std::uint8_t> code, std::size_t bytes) {
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  std::memcpy(start, code.data(), code.size());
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
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  bytes_ = (code.size() + page - 1) / page * page;
  start_ = map_anonymous(code, bytes_);
  if (start_ == nullptr) start_ = map_file(code, bytes_);
  if (start_ == nullptr) error_ = errno;
}

CodePages::~CodePages() {
  if (start_ != nullptr) munmap(start_, bytes_);
}

}  // namespace rowjit::runtime
