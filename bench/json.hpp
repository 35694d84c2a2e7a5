// Values as JSON text. A struct joins in with a `to_json` in its own namespace.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace bench {

inline std::string to_json(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return quoted + '"';
}

inline std::string to_json(bool value) { return value ? "true" : "false"; }

inline std::string to_json(double value) {
  return std::isfinite(value) ? fmt::format("{:.5g}", value) : "null";
}

template <class T>
std::string to_json(const std::optional<T>& value) {
  return value ? to_json(*value) : "null";
}

inline std::string to_json(const std::pair<std::string, std::string>& member) {
  return to_json(member.first) + ": " + to_json(member.second);
}

template <class T>
std::string to_json_lines(const std::vector<T>& items) {
  std::string text;
  for (const T& item : items) text += (text.empty() ? "\n    " : ",\n    ") + to_json(item);
  return text + "\n  ";
}

/// Opened before the work, so that a bad path does not cost a whole run. An empty path is no file.
class JsonFile {
 public:
  explicit JsonFile(std::string path) : path_(std::move(path)) {
    if (!path_.empty()) file_.open(path_);
    if (!file_) throw std::runtime_error("cannot write " + path_);
  }

  void write(const std::string& text) {
    if (file_.is_open() && !(file_ << text << std::flush)) {
      throw std::runtime_error("cannot write " + path_);
    }
  }

 private:
  std::string path_;
  std::ofstream file_;
};

}  // namespace bench
