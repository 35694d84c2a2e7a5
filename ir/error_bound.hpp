// How far a right kernel, which computes in f32 or in f64, may be from the interpreter.
#pragma once

#include <cstdint>

#include "ir/program.hpp"

namespace rowjit::ir {

enum class Bound : std::uint8_t {
  kDistance,  ///< From the exact result. Infinite or NaN where nothing can be said.
  kLeast,     ///< The least result that is right. -inf where nothing can be said.
  kMost,      ///< The largest. +inf where nothing can be said.
};

/// A Program with the same operands that stores a bound in place of each float result. `program`
/// must select no ranks, and its positions along the row must be exact. If it orders, its
/// integers get bounds too.
Program error_bound(const Program& program, Bound bound = Bound::kDistance,
                    DType precision = DType::f32);

}  // namespace rowjit::ir
