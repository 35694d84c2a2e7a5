// What `rowjit cache` needs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rowjit::runtime {

struct StoredFile {
  enum class State : std::uint8_t { usable, other_build, damaged, refused, unfinished };

  std::string name;
  std::uint64_t bytes = 0;
  State state = State::usable;
  std::string target = {};
  std::string text = {};  ///< Its descriptor, or why it has none.
};

/// A file that cannot be read is `refused`. With `as_a_call_would`, so is one that may not run.
std::vector<StoredFile> list_store(const std::string& dir, bool as_a_call_would);

/// Removes damaged and abandoned files, those of other builds if asked, and then the oldest until
/// at most so many bytes are left.
void prune_store(const std::string& dir, std::uint64_t max_bytes, bool other_builds);
void clear_store(const std::string& dir);

}  // namespace rowjit::runtime
