#include <rowjit/rowjit.h>
#include <stdio.h>

int main(void) {
  float data[] = {1, 2, 3, 4, 40000, 40001, 40002, 40003}, gamma[] = {1, 1, 2, 2}, out[8];

  const int64_t shape[] = {2, 4};
  const rowjit_device cpu = {ROWJIT_CPU, 0};
  const rowjit_dtype f32 = {ROWJIT_FLOAT, 32, 1};
  const rowjit_tensor x = {.data = data, .device = cpu, .ndim = 2, .dtype = f32, .shape = shape};
  const rowjit_tensor y = {.data = out, .device = cpu, .ndim = 2, .dtype = f32, .shape = shape};
  const rowjit_tensor w = {gamma, cpu, 1, f32, shape + 1, NULL, 0};

  rowjit_op* const op = rowjit_op_create("layer_norm dtype=f32 cols=4 weight");
  const rowjit_arg args[] = {rowjit_tensor_arg("x", &x), rowjit_tensor_arg("weight", &w),
                             rowjit_tensor_arg("y", &y), rowjit_number_arg("eps", 1e-6)};
  const int failed = op == NULL || rowjit_op_run(op, args, 4, NULL) != ROWJIT_OK;
  if (failed) fprintf(stderr, "%s\n", rowjit_last_error());
  rowjit_op_free(op);

  if (failed) return 1;
  // Each row becomes -1.3416 -0.4472 0.8944 2.6833.
  for (int i = 0; i < 8; ++i) printf("%.4f ", out[i]);
  printf("\n");
  return 0;
}
