// One stored kernel, and the bytes of its file. docs/caching.md has the format.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace rowjit::cache {

inline constexpr int kEntryVersion = 1;
inline constexpr std::size_t kMaxEntryBytes = std::size_t{256} << 20;

struct Entry {
  // Each of these three is one line.
  std::string build, target, descriptor;
  std::string program;  ///< The text of a user's op.
  std::string code;     ///< Only `build` can read it.

  /// A hash of all but the code.
  [[nodiscard]] std::string file_name() const;
};

/// 32 hexadecimal digits.
std::string digest(std::string_view bytes);

std::string encode(const Entry& entry);
/// Throws an Error that says what is wrong with the bytes. Its code is `unsupported` for another
/// version of the format, and otherwise `invalid_data`.
Entry decode(std::string_view bytes);

}  // namespace rowjit::cache
