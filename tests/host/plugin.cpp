// A host's plugin that has the library in it.
#include <cstdio>
#include <rowjit/rowjit.hpp>
#include <vector>

#include "runtime/kernels/listing.hpp"

/// Whether a softmax of this shape is right.
extern "C" bool softmax_is_right(std::int64_t rows, std::int64_t cols) {
  std::vector<float> data(rows * cols);
  const rowjit::Tensor tensor(data.data(), {rows, cols});
  rowjit::softmax({.x = tensor, .y = tensor});
  return data.back() == 1 / static_cast<float>(cols);
}

extern "C" bool compiles_for_a_gpu() {
  try {
    rowjit::runtime::compile_listing("softmax cols=3", {.arch = 90},
                                     rowjit::runtime::ListingDepth::kBinary);
  } catch (const rowjit::Error& error) {
    std::puts(error.what());
    return false;
  }
  return true;
}
