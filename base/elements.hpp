// Elements in memory of any alignment, and their conversion to and from f64.
#pragma once

#include <cstddef>
#include <limits>
#include <span>

#include "base/dtypes.hpp"

namespace rowjit {

double load_element(DType dtype, const std::byte* from);
/// To a float it rounds once, to the nearest, ties to even. To an integer it is as `to_integer`,
/// within the limits of the dtype.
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

/// Exact for an integer or a boolean, but a u64 gives its bits. A store keeps the low bits.
std::int64_t load_integer(DType dtype, const std::byte* from);
void store_integer(DType dtype, std::byte* to, std::int64_t value);

}  // namespace rowjit
