// Conversions between f64 and the storage types, which share no code with the library's.
#pragma once

#include <cstddef>
#include <limits>
#include <rowjit/tensor.hpp>
#include <span>
#include <vector>

namespace rowjit::test {

/// Elements in row-major order. Every storage type widens to f64 exactly.
using Values = std::vector<double>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

const char* name_of(DType dtype);

/// The nearest value of `dtype`, ties to even, in one rounding.
double round_to(DType dtype, double value);

double load(DType dtype, const std::byte* address);
void store(DType dtype, std::byte* address, double value);

/// Tells -0 from +0, and takes all NaNs as one.
bool same_bits(double a, double b);
bool same_bits(std::span<const double> a, std::span<const double> b);

}  // namespace rowjit::test
