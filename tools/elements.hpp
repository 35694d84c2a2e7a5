// Single elements of any dtype, in memory of any alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rowjit/tensor.hpp>

namespace tools {

bool is_integer(rowjit::DType dtype);
/// These two take booleans too.
std::int64_t load_integer(rowjit::DType dtype, const std::byte* from);
void store_integer(rowjit::DType dtype, std::int64_t value, std::byte* to);

// These two are for floats.

double load_element(rowjit::DType dtype, const std::byte* from);

/// Rounds towards zero. For f16, `value` must be within its range, and is flushed if subnormal.
void store_truncated(rowjit::DType dtype, float value, std::byte* to);

}  // namespace tools
