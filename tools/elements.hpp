// Single elements of any dtype, in memory of any alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rowjit/detail/tooling.hpp>

namespace tools {

bool is_integer(rowjit::DType dtype);
/// These two take booleans too.
std::int64_t load_integer(rowjit::DType dtype, const std::byte* from);
void store_integer(rowjit::DType dtype, std::int64_t value, std::byte* to);

// These two are for floats: a double does not hold every integer.
using rowjit::detail::load_element;
using rowjit::detail::store_element;

}  // namespace tools
