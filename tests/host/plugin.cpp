// A host's plugin that has the library in it.
#include <rowjit/rowjit.hpp>
#include <vector>

/// Whether a softmax of this shape is right.
extern "C" bool softmax_is_right(std::int64_t rows, std::int64_t cols) {
  std::vector<float> data(rows * cols);
  const rowjit::Tensor tensor(data.data(), {rows, cols});
  rowjit::softmax({.x = tensor, .y = tensor});
  return data.back() == 1 / static_cast<float>(cols);
}
