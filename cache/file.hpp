#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <rowjit/error.hpp>
#include <string>
#include <string_view>

namespace rowjit::cache {

/// Throws ErrorCode::io_error: "`what`: " and the text of errno.
[[noreturn]] void fail_with_errno(const std::string& what);

/// Runs `action`, and puts `subject` in front of the message of an Error.
template <class Action>
auto about(const std::string& subject, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Error(error.code(), subject + ": " + error.what());
  }
}

/// A file descriptor, or the failure to get one. No child process inherits it.
class File {
 public:
  /// `name` may be relative to the open `folder`.
  File(const std::string& name, int flags, const File* folder = nullptr);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  /// If not, errno tells why.
  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] struct stat status() const;

  /// To its end. Throws if that is more than `most` bytes away.
  [[nodiscard]] std::string read(std::size_t most) const;
  void write(std::string_view bytes) const;
  /// Some file systems report a failed write only here.
  void close();

 private:
  int descriptor_;
};

}  // namespace rowjit::cache
