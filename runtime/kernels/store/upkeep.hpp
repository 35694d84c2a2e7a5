// What `rowjit cache` needs. Like all of rowjit::detail this is not part of the API, and may change
// in any release.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rowjit::detail {

struct StoredFile {
  enum class State : std::uint8_t { usable, other_build, damaged, refused, unfinished };

  std::string name;
  std::uint64_t bytes = 0;
  State state = State::usable;
  std::string target = {};
  std::string text = {};  ///< Its descriptor, or why it has none.
};

/// Whether ROWJIT_CACHE_DIR is a folder, rather than unset, `off` or a bad value.
bool environment_names_a_store();

/// A file that cannot be read is `refused`. With `as_a_call_would`, so is one that may not run.
std::vector<StoredFile> list_store(const std::string& dir, bool as_a_call_would);

/// Removes damaged and abandoned files, those of other builds if asked, and then the oldest until
/// at most so many bytes are left.
void prune_store(const std::string& dir, std::uint64_t max_bytes, bool other_builds);
void clear_store(const std::string& dir);

}  // namespace rowjit::detail
