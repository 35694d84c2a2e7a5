// On the stand-in driver: the device and the stream arrive, and a data error comes back later.
#include <cuda.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "checks.h"

#define DRIVER(call) CHECK((call) == CUDA_SUCCESS)

static rowjit_tensor upload(rowjit_tensor tensor, size_t bytes, int32_t device_type) {
  CUdeviceptr address;
  DRIVER(cuMemAlloc(&address, bytes));
  DRIVER(cuMemcpyHtoD(address, tensor.data, bytes));
  DRIVER(cuCtxSynchronize());
  tensor.data = (void*)address;
  tensor.device.device_type = device_type;
  return tensor;
}

int main(void) {
  CUcontext context;
  CUstream stream;
  DRIVER(cuInit(0));
  DRIVER(cuDevicePrimaryCtxRetain(&context, 0));
  DRIVER(cuCtxSetCurrent(context));
  DRIVER(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

  float data[4] = {0};
  int64_t two = 2, five = 5, shape[ROWJIT_MAX_RANK];
  const rowjit_tensor x = upload(F32(data, 1, 4), sizeof data, ROWJIT_CUDA_MANAGED);
  const rowjit_tensor y = upload(F32(data, 1, 4), sizeof data, ROWJIT_CUDA);
  rowjit_tensor lengths = upload(I64(&two, 1), sizeof two, ROWJIT_CUDA), described;
  const rowjit_arg args[] = {NAMED(x), NAMED(lengths), NAMED(y)};
  const rowjit_exec exec = {.stream = stream};
  rowjit_op* const op = rowjit_op_create("softmax");
  SUCCEEDS(rowjit_op_output(op, args, 2, "y", &described, shape));
  CHECK(described.device.device_type == ROWJIT_CUDA);

  const int code = rowjit_op_run(op, args, 3, &exec);
  if (code != ROWJIT_OK && strstr(rowjit_last_error(), "NVRTC was not found") && !getenv("CI"))
    return 77;
  SUCCEEDS(code);
  SUCCEEDS(rowjit_check(stream));
  DRIVER(cuMemcpyDtoH(data, (CUdeviceptr)y.data, sizeof data));
  CHECK(data[1] == 0.5 && data[2] == 0);

  lengths = upload(I64(&five, 1), sizeof five, ROWJIT_CUDA);
  SUCCEEDS(rowjit_op_run(op, args, 3, &exec));
  SUCCEEDS(rowjit_check(NULL));
  FAILS(rowjit_check(stream), ROWJIT_INVALID_DATA, "softmax: lengths: ");
  DRIVER(cuMemcpyDtoH(data, (CUdeviceptr)y.data, sizeof data));
  CHECK(isnan(data[0]) && isnan(data[1]) && isnan(data[2]) && isnan(data[3]));

  SUCCEEDS(rowjit_op_run(op, args, 3, &exec));
  DRIVER(cuStreamSynchronize(stream));
  lengths = upload(I64(&two, 1), sizeof two, ROWJIT_CUDA);
  FAILS(rowjit_op_run(op, args, 3, &exec), ROWJIT_INVALID_DATA,
        "got 5 at position 0, in an earlier");
  SUCCEEDS(rowjit_op_run(op, args, 3, &exec));
  SUCCEEDS(rowjit_check(stream));
  rowjit_op_free(op);
  return 0;
}
