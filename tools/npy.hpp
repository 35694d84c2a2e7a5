// NumPy's .npy files, formats 1.0 to 3.0.
#pragma once

#include <cstddef>
#include <rowjit/tensor.hpp>
#include <string>
#include <vector>

#include "npy_header.hpp"

namespace rowjit::tools {

/// An array in this machine's byte order.
struct Array {
  NpyHeader header;
  std::vector<std::byte> data;

  [[nodiscard]] Tensor view();
};

/// Zeros, in C order.
Array make_array(DType dtype, const Dims& shape);

/// To f32 or f64. Fails if a finite value does not fit.
Array convert(const Array& array, DType dtype);

/// The file may be a pipe, and "-" is standard input.
Array read_npy(const std::string& path, Contents contents);

/// What goes in front of the data in the array's file.
std::string npy_preamble(const Array& array);

}  // namespace rowjit::tools
