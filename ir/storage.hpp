// Numbers in memory: the names of the dtypes, and their conversion to and from f64.
#pragma once

#include <cstddef>
#include <optional>
#include <rowjit/tensor.hpp>
#include <string_view>

namespace rowjit::ir {

std::string_view name_of(DType dtype);
/// Ignores case, and also takes the long names, such as `float32`.
std::optional<DType> parse_dtype(std::string_view text);

double load_element(DType dtype, const std::byte* from);
/// For a float dtype. Rounds once, to the nearest, ties to even.
void store_element(DType dtype, std::byte* to, double value);

constexpr bool is_integer(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }
std::int64_t load_integer(DType dtype, const std::byte* from);
void store_integer(DType dtype, std::byte* to, std::int64_t value);

}  // namespace rowjit::ir
