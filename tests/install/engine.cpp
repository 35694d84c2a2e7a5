// Uses each kind of thing that a shared library must export: functions, classes, templates and the
// type of its exception.
#include <cmath>
#include <cstdio>
#include <rowjit/ir.hpp>
#include <rowjit/rowjit.hpp>

int main() {
  const float data[] = {1, 2, 3, 4};
  float out[4] = {};
  const rowjit::Tensor x(data, {1, 4}), y(out, {1, 4});

  const rowjit::Context context({.num_threads = 1});
  rowjit::prepare(rowjit::SoftmaxArgs{.x = x, .y = y}, {.context = &context})();
  std::printf("softmax %.4f\n", out[3]);

  rowjit::Builder builder("share");
  const rowjit::Value value = builder.input("x");
  builder.output("y", value / sum(value));
  rowjit::run({.program = builder.build(), .tensors = {{"x", x}, {"y", y}}});
  std::printf("share %.4f\n", out[3]);

  try {
    // A library that was compiled with -ffast-math would not see it.
    rowjit::layer_norm({.x = x, .y = y, .eps = NAN});
  } catch (const rowjit::Error& error) {
    std::printf("error %d\n", static_cast<int>(error.code()));
  }
}
