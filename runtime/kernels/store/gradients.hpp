#pragma once

#include <vector>

#include "runtime/kernels/store/manifest_entry.hpp"

namespace rowjit::runtime {

/// A program derives its backward ops anew in each run, and this release may write them otherwise
/// than the one that made a store or a manifest. Where the forward op is among the entries too,
/// this adds entries for the backward op as it is derived now. The old ones stay, for a program
/// that has stored their text.
void add_current_gradients(std::vector<ManifestEntry>& entries);

}  // namespace rowjit::runtime
