#include "base/home.hpp"

#include <pwd.h>

#include <cstdlib>
#include <rowjit/error.hpp>
#include <vector>

#include "base/format.hpp"

namespace rowjit {

std::string expand_home(std::string_view path) {
  if (!path.starts_with('~')) return std::string(path);
  const std::string user(path.substr(1, path.find('/') - 1));
  const std::string rest(path.substr(1 + user.size()));
  if (user.empty()) {
    if (const char* const home = secure_getenv("HOME"); home != nullptr && home[0] != '\0')
      return home + rest;
    throw Error(ErrorCode::io_error, formatted("{}: HOME is not set, so '~' is no folder", path));
  }
  std::vector<char> strings(16 << 10);
  passwd entry = {};
  passwd* found = nullptr;
  getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir + rest : std::string(path);
}

std::string folder_in_variable(const char* name) {
  const char* const value = secure_getenv(name);
  try {
    return value == nullptr ? "" : expand_home(value);
  } catch (const Error&) {
    return "";
  }
}

}  // namespace rowjit
