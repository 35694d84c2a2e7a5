// A folder with a file for each Entry. Any number of processes share one without a lock: a file
// appears whole, by a rename, and never changes. Failures throw an Error that names the path.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cache/entry.hpp"

namespace rowjit::cache {

class Store {
 public:
  /// A file that a Store has written. No other is ever listed or removed.
  struct Item {
    std::string name;
    std::uint64_t bytes;
    std::int64_t changed;  ///< In nanoseconds since 1970.
    bool unfinished;       ///< It has not been renamed yet.

    /// Its writer must have been killed.
    [[nodiscard]] bool is_abandoned() const;
  };

  explicit Store(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] const std::string& path() const { return path_; }

  /// The code of the entry that is like `wanted` in all else; nothing if there is no such file.
  /// Since the code will run, this throws if a user but the caller and root could have written it.
  [[nodiscard]] std::optional<std::string> find(const Entry& wanted) const;
  /// For looking at an entry, and not for running it. Damage has the code `invalid_data`.
  [[nodiscard]] Entry read(const std::string& name) const;
  /// Whether the folder exists. Throws if it is not to be trusted.
  [[nodiscard]] bool check() const;
  /// The oldest first.
  [[nodiscard]] std::vector<Item> list() const;

  /// Makes the folder if need be.
  void write(const Entry& entry) const;
  /// Marks an entry as in use, if the store can be written. Gives its size.
  std::uint64_t touch(const std::string& name) const;
  void remove(const std::string& name) const;
  /// Removes abandoned files, and then the oldest entries, other than those named, until the rest
  /// have at most so many bytes.
  void trim(std::uint64_t max_bytes, const std::set<std::string>& kept = {}) const;

 private:
  std::string path_;
};

}  // namespace rowjit::cache
