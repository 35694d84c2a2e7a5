// Changes to the whole process that last for a scope.
#pragma once

#include <functional>
#include <map>
#include <string>

namespace rowjit::test {

/// Makes these the only ROWJIT_ variables.
class ScopedSettings {
 public:
  using Variables = std::map<std::string, std::string>;

  explicit ScopedSettings(const Variables& variables);
  ScopedSettings(const ScopedSettings&) = delete;
  ScopedSettings& operator=(const ScopedSettings&) = delete;
  ~ScopedSettings();

 private:
  Variables saved_;
};

/// An empty folder, which is removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

/// What `action` writes to standard error.
std::string standard_error_of(const std::function<void()>& action);

}  // namespace rowjit::test
