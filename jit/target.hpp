#pragma once

#include <cstdint>
#include <rowjit/context.hpp>

namespace rowjit::jit {

/// How a kernel meets memory. Any other arrangement is packed into the first.
enum class Layout : std::uint8_t {
  contiguous,  ///< The elements of a row are neighbours.
  strided,     ///< The same columns of neighbouring rows are neighbours.
  split,       ///< Contiguous, and several threads share each row.
};

/// Floats in a vector.
constexpr int lanes_of(Isa isa) { return isa == Isa::avx512 ? 16 : 8; }

}  // namespace rowjit::jit
