#pragma once

#include <cstddef>
#include <cstdint>
#include <rowjit/tensor.hpp>

namespace rowjit::runtime::keyed {

constexpr std::int64_t sort_scratch_bytes(std::int64_t count) { return 32 * count; }

/// Sorts `count` distinct keys in place, and gives the new place of each, somewhere in `scratch`.
const std::int32_t* sort_keys(DType dtype, std::byte* keys, std::int64_t count, std::byte* scratch);

}  // namespace rowjit::runtime::keyed
