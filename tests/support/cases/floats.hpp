// Elements as f64.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "base/elements.hpp"

namespace rowjit::cases {

/// Elements in row-major order. Every storage type widens to f64 exactly.
using Values = std::vector<double>;
/// The same for integers and booleans, since a double cannot hold every i64.
using Integers = std::vector<std::int64_t>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Rounds each, as a store would.
void round_all(DType dtype, std::span<double> values);

/// Tells -0 from +0, and takes all NaNs as one.
bool same_bits(double a, double b);
bool same_bits(std::span<const double> a, std::span<const double> b);

}  // namespace rowjit::cases
