#pragma once

#include <unistd.h>

#include <string_view>
#include <utility>

#include "failure.hpp"

namespace tools {

/// An open file descriptor.
class File {
 public:
  /// Takes the result of open() or dup(), and fails with `action` if there is none.
  File(int descriptor, std::string_view action) : descriptor_(descriptor) {
    if (descriptor < 0) fail_with_errno(action);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// Some file systems report a failed write only here.
  void close() {
    if (::close(std::exchange(descriptor_, -1)) != 0) fail_with_errno("cannot write");
  }

 private:
  int descriptor_;
};

}  // namespace tools
