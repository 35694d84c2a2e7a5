// For LD_AUDIT: the loader does not find libraries whose name starts with $HIDE_LIBRARY, except
// under the folder $HIDE_EXCEPT_IN.
#include <link.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

bool starts_with_variable(const char* text, const char* variable) {
  const char* const start = std::getenv(variable);
  return start != nullptr && std::strncmp(text, start, std::strlen(start)) == 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved
extern "C" unsigned la_version(unsigned version) { return version; }

// A bare name comes again with each folder that is searched.
extern "C" char* la_objsearch(const char* path, std::uintptr_t*, unsigned) {
  const char* const slash = std::strrchr(path, '/');
  const bool hidden = slash != nullptr && starts_with_variable(slash + 1, "HIDE_LIBRARY") &&
                      !starts_with_variable(path, "HIDE_EXCEPT_IN");
  return const_cast<char*>(hidden ? "/nonexistent/library" : path);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
