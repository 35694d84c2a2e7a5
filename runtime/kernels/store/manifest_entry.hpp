// The kernels that a line of a manifest stands for.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/kernels/descriptor.hpp"
#include "runtime/kernels/target.hpp"

namespace rowjit::runtime {

/// One descriptor of a manifest. Its range may span size classes.
struct ManifestEntry {
  Descriptor descriptor;
  std::shared_ptr<const void> op;  ///< Keeps a user's op alive.
  bool any_layout = false;
  std::optional<Target> target = {};  ///< If it comes from a store.
  bool of_this_build = false;         ///< Then for that target it is one kernel as it stands.
};

/// The same, as `cols=any` would have it.
ManifestEntry at_any_length(ManifestEntry entry);
/// All that calls and prepared calls of that descriptor can ask for on a target.
std::vector<Descriptor> kernels_for(const ManifestEntry& entry, Target target);

}  // namespace rowjit::runtime
