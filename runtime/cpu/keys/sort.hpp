// Puts keys of i32, i64 or u64 in ascending order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rowjit/tensor.hpp>

#include "runtime/cpu/threads.hpp"

namespace rowjit::runtime::keyed {

std::int64_t sort_scratch_bytes(std::int64_t count);

/// Leaves one of each key in `to`, which may be `from`, and returns how many that is.
std::int64_t sort_distinct(DType dtype, const std::byte* from, std::byte* to, std::int64_t count,
                           const Threads& threads, std::byte* scratch);

/// Sorts `count` distinct keys in place, and gives the new place of each, somewhere in `scratch`.
const std::int32_t* sort_with_places(DType dtype, std::byte* keys, std::int64_t count,
                                     const Threads& threads, std::byte* scratch);

}  // namespace rowjit::runtime::keyed
