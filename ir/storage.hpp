// Numbers in memory: the names of the dtypes, and their conversion to and from f64.
#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <rowjit/tensor.hpp>
#include <span>
#include <string_view>

namespace rowjit::ir {

std::string_view name_of(DType dtype);
/// Ignores case, and also takes the long names, such as `float32`.
std::optional<DType> parse_dtype(std::string_view text);

double load_element(DType dtype, const std::byte* from);
/// To a float it rounds once, to the nearest, ties to even. To an integer it is `to_integer`.
void store_element(DType dtype, std::byte* to, double value);
/// The same for many, at offsets that count elements. kNoElement gives 0.
inline constexpr std::int64_t kNoElement = std::numeric_limits<std::int64_t>::min();
void load_elements(DType dtype, const std::byte* from, std::span<const std::int64_t> offsets,
                   double* values);
/// The same for some that lie `step` elements apart.
void load_run(DType dtype, const std::byte* from, std::int64_t step, std::span<double> values);
void store_run(DType dtype, std::byte* to, std::int64_t step, std::span<const double> values);
double round_to(DType dtype, double value);
/// Cuts toward zero and clamps. NaN gives 0.
std::int64_t to_integer(double value);

constexpr bool is_float(DType dtype) { return dtype <= DType::f64; }
constexpr bool is_integer(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }
std::int64_t load_integer(DType dtype, const std::byte* from);
void store_integer(DType dtype, std::byte* to, std::int64_t value);

}  // namespace rowjit::ir
