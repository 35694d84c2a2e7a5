#include <cstdio>
#include <rowjit/rowjit.hpp>
#include <vector>

int main() {
  const std::vector<float> data = {1, 2, 3, 4, 40000, 40001, 40002, 40003};
  const std::vector<float> gamma = {1, 1, 2, 2};
  std::vector<float> out(data.size());

  // Tensors are views of your memory.
  const rowjit::Tensor x(data.data(), {2, 4}), w(gamma.data(), {4}), y(out.data(), {2, 4});
  rowjit::layer_norm({.x = x, .weight = w, .y = y, .eps = 1e-6});

  // Each row becomes -1.3416 -0.4472 0.8944 2.6833.
  for (const float value : out) std::printf("%.4f ", value);
  std::printf("\n");
}
