// Writes a set of files so that either all of them appear, each complete, or none changes.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace rowjit::tools {

/// What a path given as an output turns out to be.
struct Destination {
  /// Fails if it plainly cannot be written. "-" is standard output.
  explicit Destination(const std::string& given);

  /// A pipe, a device or an open descriptor, which is written to and not replaced.
  [[nodiscard]] bool is_stream() const;
  [[nodiscard]] bool collides_with(const Destination& other) const;

  std::filesystem::path path;         ///< Absolute, with no symbolic link left in it.
  std::optional<int> descriptor;      ///< For /dev/stdout and its kin.
  std::optional<struct stat> status;  ///< Empty if there is no such file yet.
};

struct OutputFile {
  std::string label;  ///< For messages.
  Destination destination;
  std::string preamble = {};
  std::span<const std::byte> data = {};
};

/// What a stream has received cannot be taken back, so streams are written only once every file is
/// complete under its temporary name.
void write_all(const std::vector<OutputFile>& outputs);

}  // namespace rowjit::tools
