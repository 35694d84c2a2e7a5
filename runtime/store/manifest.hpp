// Lists of descriptors, as people and ROWJIT_RECORD write them. docs/caching.md has the grammar.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/entry.hpp"
#include "runtime/descriptor.hpp"
#include "runtime/target.hpp"

namespace rowjit::runtime {

inline constexpr std::string_view kManifestHeader = "rowjit-manifest 1";
inline constexpr std::size_t kMaxManifestBytes = std::size_t{16} << 20;
/// Of descriptors once lists are multiplied out, and of kernels.
inline constexpr std::size_t kMaxWarmed = 100'000;

/// One descriptor of a manifest. Its range may span size classes.
struct Wanted {
  Descriptor descriptor;
  std::shared_ptr<const void> op;  ///< Keeps a user's op alive.
  bool any_layout = false;
  std::optional<Target> target = {};  ///< If it comes from a store.
  bool of_this_build = false;         ///< Then for that target it is one kernel as it stands.
};

/// Errors start with `name` and the line. The paths of users' ops start from `folder`.
std::vector<Wanted> parse_manifest(std::string_view text, std::string_view name,
                                   const std::string& folder);
/// Judges by the first line that is no comment.
bool starts_as_manifest(std::string_view text);
Wanted wanted_by(const cache::Entry& entry);

/// The same, as `cols=any` would have it.
Wanted at_any_length(Wanted wanted);
/// All that calls and prepared calls of that descriptor can ask for on a target.
std::vector<Descriptor> kernels_for(const Wanted& wanted, Target target);

}  // namespace rowjit::runtime
