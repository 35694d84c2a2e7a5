// A norm that rowjit does not have, with fused forward and backward kernels.
#include <cstdio>
#include <rowjit/ir.hpp>
#include <vector>

// Centers each row, and divides it by its mean absolute deviation.
rowjit::Program define_l1_norm() {
  rowjit::Builder op("l1_norm");
  const rowjit::Value x = op.input("x"), weight = op.input("weight", rowjit::Per::column);
  const rowjit::Value centered = x - mean(x);
  const rowjit::Value scale = 1 / (mean(abs(centered)) + op.option("eps", 1e-5));
  op.output("y", centered * scale * weight);
  return op.build();
}

void show(const char* name, const std::vector<float>& values) {
  std::printf("%s:", name);
  for (const float value : values) std::printf(" %.3f", value);
  std::printf("\n");
}

int main() {
  const rowjit::Program forward = define_l1_norm(), backward = grad(forward);

  const std::vector<float> data = {1, 2, 3, 10, 0, 0, 4, 8}, gamma = {1, 1, 2, 2};
  const std::vector<float> upstream = {1, 0, 0, 0, 0, 0, 0, 1};
  std::vector<float> out(8), data_grad(8), gamma_grad(4);
  const rowjit::Tensor x(data.data(), {2, 4}), weight(gamma.data(), {4}), y(out.data(), {2, 4});
  const rowjit::Tensor dy(upstream.data(), {2, 4}), dx(data_grad.data(), {2, 4});
  const rowjit::Tensor dweight(gamma_grad.data(), {4});

  // With tensors on a GPU, the same two calls run CUDA kernels.
  rowjit::run({forward, {{"x", x}, {"weight", weight}, {"y", y}}});
  rowjit::run(
      {backward, {{"x", x}, {"weight", weight}, {"dy", dy}, {"dx", dx}, {"dweight", dweight}}});

  show("y", out);
  show("dx", data_grad);
  show("dweight", gamma_grad);
}
