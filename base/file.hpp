#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <rowjit/error.hpp>
#include <string>
#include <string_view>

namespace rowjit {

/// Throws ErrorCode::io_error: "`what`: " and the text of errno.
[[noreturn]] void fail_with_errno(const std::string& what);

/// Runs `action`, and puts `subject` in front of the message of an Error.
template <class Action>
auto about(std::string_view subject, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Error(error.code(), std::string(subject) + ": " + error.what());
  }
}

/// A file descriptor, or the failure to get one.
class File {
 public:
  /// `name` may be relative to the open `folder`. No child process inherits it.
  File(const std::string& name, int flags, const File* folder = nullptr);
  /// Takes the result of open() or dup(), and fails with `action` if there is none.
  File(int descriptor, const std::string& action);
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

}  // namespace rowjit
