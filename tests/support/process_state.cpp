#include "tests/support/process_state.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string_view>

namespace rowjit::test {
namespace {

/// Gives the ROWJIT_ variables that were set before.
ScopedSettings::Variables exchange_settings(const ScopedSettings::Variables& variables) {
  ScopedSettings::Variables old;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (text.starts_with("ROWJIT_")) old.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  for (const auto& [name, value] : old) unsetenv(name.c_str());
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  return old;
}

class StandardErrorCapture {
 public:
  StandardErrorCapture() {
    if (file_ < 0 || saved_ < 0) throw std::runtime_error("cannot capture standard error");
    dup2(file_, STDERR_FILENO);
  }
  StandardErrorCapture(const StandardErrorCapture&) = delete;
  StandardErrorCapture& operator=(const StandardErrorCapture&) = delete;
  ~StandardErrorCapture() {
    dup2(saved_, STDERR_FILENO);
    close(saved_);
    close(file_);
  }

  [[nodiscard]] std::string text() const {
    std::fflush(stderr);
    std::string text(static_cast<std::size_t>(lseek(file_, 0, SEEK_CUR)), '\0');
    if (pread(file_, text.data(), text.size(), 0) != std::ssize(text)) {
      throw std::runtime_error("cannot read back standard error");
    }
    return text;
  }

 private:
  int file_ = memfd_create("standard error", MFD_CLOEXEC);
  int saved_ = dup(STDERR_FILENO);
};

}  // namespace

ScopedSettings::ScopedSettings(const Variables& variables) : saved_(exchange_settings(variables)) {}

ScopedSettings::~ScopedSettings() { exchange_settings(saved_); }

TemporaryFolder::TemporaryFolder()
    : path_((std::filesystem::temp_directory_path() / "rowjit-test-XXXXXX").string()) {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string standard_error_of(const std::function<void()>& action) {
  const StandardErrorCapture capture;
  action();
  return capture.text();
}

}  // namespace rowjit::test
