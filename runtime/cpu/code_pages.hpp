#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace rowjit::runtime {

/// Private executable pages for one Plan. No page is ever both writable and executable, and a
/// forked child shares none that could change.
class CodePages {
 public:
  /// If the system refuses, start() is null and error() has the errno.
  explicit CodePages(std::span<const std::uint8_t> code);
  CodePages(const CodePages&) = delete;
  CodePages& operator=(const CodePages&) = delete;
  ~CodePages();

  [[nodiscard]] const std::byte* start() const { return static_cast<const std::byte*>(start_); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] int error() const { return error_; }

 private:
  void* start_ = nullptr;
  std::size_t bytes_;
  int error_ = 0;
};

}  // namespace rowjit::runtime
