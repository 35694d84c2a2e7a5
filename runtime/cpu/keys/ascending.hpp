// Numbers bounded keys in ascending order, with no sort. There is a bit for each key below the
// bound, and a key's number is how many of the bits before its own are set.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/cpu/keys/conditions.hpp"
#include "runtime/cpu/keys/numbering.hpp"

namespace rowjit::runtime::keyed {

/// Gives the number of distinct keys. Gives nothing if there are too few keys for the bound, or if
/// one has no bit and is not plain padding. It needs less scratch than a Numbering.
std::optional<std::int64_t> number_ascending(const jit::GroupStage& group,
                                             const Conditions& conditions, std::int64_t keys,
                                             std::int64_t bound, const Numbering::Memory& memory);

}  // namespace rowjit::runtime::keyed
