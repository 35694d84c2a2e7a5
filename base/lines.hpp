// The lines of IR text and of manifests, however an editor saved them.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace rowjit {

/// Takes the first line off `text`, with its LF, CRLF or CR. Files that were joined have a byte
/// order mark on any line, and text from a web page has no-break spaces: both become blanks.
inline std::string take_line(std::string_view& text) {
  std::string line(text.substr(0, text.find_first_of("\r\n")));
  text.remove_prefix(line.size());
  text.remove_prefix(std::min<std::size_t>(text.size(), text.starts_with("\r\n") ? 2 : 1));
  for (const std::string_view blank : {"\xef\xbb\xbf", "\xc2\xa0"}) {
    for (std::size_t at = line.find(blank); at != std::string::npos; at = line.find(blank, at))
      line.replace(at, blank.size(), blank.size(), ' ');
  }
  return line;
}

/// The number of the first line that has a zero byte, from 1; or 0.
inline int first_binary_line(std::string_view text) {
  const std::size_t zero = text.find('\0');
  if (zero == std::string_view::npos) return 0;
  int number = 0;
  for (text = text.substr(0, zero + 1); !text.empty(); ++number) take_line(text);
  return number;
}

inline constexpr std::string_view kBinaryFault =
    "expected text in UTF-8, got UTF-16 or a binary file";

}  // namespace rowjit
