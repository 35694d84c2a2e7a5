#pragma once

#include <cstdint>
#include <rowjit/context.hpp>

namespace rowjit::jit {

/// How a kernel meets memory. On the CPU, any other arrangement is packed into the first.
enum class Layout : std::uint8_t {
  contiguous,  ///< The elements of a row are neighbours.
  strided,     ///< The same columns of neighbouring rows are neighbours.
  split,       ///< Contiguous, and several threads share each row. Only for the CPU.
  general,     ///< Any strides. On the CPU, only for the rows of keys.
};

/// Floats in a vector.
constexpr int lanes_of(Isa isa) { return isa == Isa::avx512 ? 16 : 8; }

}  // namespace rowjit::jit
