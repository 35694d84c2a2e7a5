// Against DLPack's own header.
#include <dlpack/dlpack.h>

#include "checks.h"

#define SAME_PLACE(field)                                              \
  CHECK(offsetof(rowjit_tensor, field) == offsetof(DLTensor, field) && \
        sizeof(((rowjit_tensor*)0)->field) == sizeof(((DLTensor*)0)->field))
#define SAME_VALUE(ours, theirs) CHECK((int)(ours) == (int)(theirs))

int main(void) {
  CHECK(sizeof(rowjit_tensor) == sizeof(DLTensor));
  SAME_PLACE(data);
  SAME_PLACE(device.device_type);
  SAME_PLACE(device.device_id);
  SAME_PLACE(ndim);
  SAME_PLACE(dtype.code);
  SAME_PLACE(dtype.bits);
  SAME_PLACE(dtype.lanes);
  SAME_PLACE(shape);
  SAME_PLACE(strides);
  SAME_PLACE(byte_offset);
  SAME_VALUE(ROWJIT_CPU, kDLCPU);
  SAME_VALUE(ROWJIT_CUDA, kDLCUDA);
  SAME_VALUE(ROWJIT_CUDA_HOST, kDLCUDAHost);
  SAME_VALUE(ROWJIT_CUDA_MANAGED, kDLCUDAManaged);
  SAME_VALUE(ROWJIT_INT, kDLInt);
  SAME_VALUE(ROWJIT_FLOAT, kDLFloat);
  SAME_VALUE(ROWJIT_BFLOAT, kDLBfloat);

  float data[] = {7, 3, 4};
  int64_t length = 2;
  const DLTensor theirs = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &length, NULL, sizeof(float)};
  const rowjit_tensor* const ours = (const rowjit_tensor*)&theirs;
  SUCCEEDS(run("softmax", ARGS(rowjit_tensor_arg("x", ours), rowjit_tensor_arg("y", ours))));
  CHECK(data[0] == 7 && is_near(data[1], 0.2689414) && is_near(data[2], 0.7310586));
  return 0;
}
