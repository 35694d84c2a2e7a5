// A Config as environment variables.
#pragma once

#include <optional>
#include <rowjit/context.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rowjit::runtime {

inline constexpr int kMaxThreads = 4096;

std::string_view name_of(Isa isa);
std::optional<Isa> parse_isa(std::string_view text);

/// Each variable, with the value that would give `config`.
std::vector<std::pair<std::string, std::string>> variables_of(const Config& config);

/// Whether ROWJIT_CACHE_DIR is a folder, rather than unset, `off` or a bad value.
bool environment_names_a_store();

/// Throws an Error that names the first field that is out of range.
void check(const Config& config);

/// Writes one line to standard error.
void log(const std::string& line);

}  // namespace rowjit::runtime
