// Paths that start at a home folder.
#pragma once

#include <string>
#include <string_view>

namespace rowjit {

/// Replaces a leading `~` or `~USER` with that home folder, as a shell would have, had the path not
/// come from a Dockerfile, a file or after a `=`. A name that is no user's stays as it is. Throws
/// if the path starts at the caller's own home, and there is none.
std::string expand_home(std::string_view path);

/// The value of an environment variable, so expanded. Empty if it names no folder, and in a setuid
/// program.
std::string folder_in_variable(const char* name);

}  // namespace rowjit
