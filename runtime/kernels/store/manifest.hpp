// Lists of descriptors, as people and ROWJIT_RECORD write them. docs/caching.md has the grammar.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cache/entry.hpp"
#include "runtime/kernels/store/manifest_entry.hpp"

namespace rowjit::runtime {

inline constexpr std::string_view kManifestHeader = "rowjit-manifest 1";
inline constexpr std::size_t kMaxManifestBytes = std::size_t{16} << 20;
/// Of descriptors once lists are multiplied out, and of kernels.
inline constexpr std::size_t kMaxWarmed = 100'000;

/// Errors start with `name` and the line. The paths of users' ops start from `folder`.
std::vector<ManifestEntry> parse_manifest(std::string_view text, std::string_view name,
                                          const std::string& folder);
/// Judges by the first line that is no comment.
bool starts_as_manifest(std::string_view text);
ManifestEntry manifest_entry_of(const cache::Entry& entry);

}  // namespace rowjit::runtime
