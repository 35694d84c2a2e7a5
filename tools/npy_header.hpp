// The header of a .npy file: a Python dict such as
//   {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }
#pragma once

#include <cstddef>
#include <cstdint>
#include <rowjit/tensor.hpp>
#include <string>
#include <string_view>

namespace rowjit::tools {

struct NpyHeader {
  DType dtype = DType::f32;
  Dims shape = {};
  bool fortran_order = false;
  bool foreign_byte_order = false;
};

/// The dtypes that a file may have.
enum class Contents : std::uint8_t {
  floats,    ///< f16, f32 and f64.
  keys,      ///< Any integer dtype.
  integers,  ///< Likewise, but not keys.
  numbers,   ///< Any of those.
  booleans,
};

/// Fails, saying what to do, for any other dtype, or a rank that rowjit does not take.
NpyHeader parse_npy_header(std::string_view text, Contents contents);

/// For data in this machine's byte order.
std::string format_npy_header(const NpyHeader& header);

/// Such as "float32 (3, 4)".
std::string describe(const NpyHeader& header);

/// Fails if the size overflows.
std::size_t data_bytes(const NpyHeader& header);

}  // namespace rowjit::tools
