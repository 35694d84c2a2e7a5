#include "base/file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <rowjit/error.hpp>
#include <system_error>
#include <utility>

namespace rowjit {

void fail_with_errno(const std::string& what) {
  const int code = errno;
  throw Error(ErrorCode::io_error, what + ": " + std::generic_category().message(code));
}

File::File(const std::string& name, int flags, const File* folder)
    : descriptor_(openat(folder != nullptr ? folder->descriptor_ : AT_FDCWD, name.c_str(),
                         flags | O_CLOEXEC | O_NOCTTY, 0644)) {}

File::File(int descriptor, const std::string& action) : descriptor_(descriptor) {
  if (!is_open()) fail_with_errno(action);
}

File::~File() {
  if (is_open()) ::close(descriptor_);
}

struct stat File::status() const {
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0) fail_with_errno("cannot read it");
  return status;
}

std::string File::read(std::size_t most) const {
  std::string bytes;
  std::size_t size = 0;
  for (std::size_t expected = status().st_size; expected <= most;
       expected = std::max(expected, size)) {
    if (size == bytes.size()) bytes.resize(std::max(expected + 1, 2 * size + 512));
    const ssize_t count = ::read(descriptor_, bytes.data() + size, bytes.size() - size);
    if (count < 0 && errno != EINTR) fail_with_errno("cannot read it");
    size += std::max<ssize_t>(count, 0);
    if (count != 0) continue;
    bytes.resize(size);
    return bytes;
  }
  throw Error(ErrorCode::io_error, "it is larger than " + std::to_string(most >> 20) + " MiB");
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_with_errno("cannot write");
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void File::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_with_errno("cannot write");
}

}  // namespace rowjit
