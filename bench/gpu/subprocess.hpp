#pragma once

#include <unistd.h>

#include <array>
#include <cstdio>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace bench {

/// What a line of the shell prints, given the path of a file that holds `input` as its last word.
/// Nothing if it fails.
inline std::optional<std::string> output_of(const std::string& command, std::string_view input) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::tmpfile(), std::fclose);
  if (!file || std::fwrite(input.data(), input.size(), 1, file.get()) != 1 ||
      std::fflush(file.get()) != 0) {
    throw std::runtime_error("cannot write a temporary file");
  }
  const std::string path =
      "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(fileno(file.get()));
  std::FILE* const pipe = popen((command + " " + path).c_str(), "re");
  if (pipe == nullptr) throw std::runtime_error("cannot start " + command);
  std::string text;
  std::array<char, 4096> piece = {};
  while (const std::size_t size = std::fread(piece.data(), 1, piece.size(), pipe)) {
    text.append(piece.data(), size);
  }
  if (pclose(pipe) != 0) return std::nullopt;
  return text;
}

}  // namespace bench
