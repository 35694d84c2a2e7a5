// Memory of the host that kernels can reach.
#include <algorithm>

#include "tests/stand_in/harness.hpp"

namespace rowjit::test {
namespace {

TEST_CASE_METHOD(Session, "A kernel reads and writes mapped memory, within its bounds") {
  const Kernel kernel(increment_ptx());
  void* memory = nullptr;
  must(cuMemHostAlloc(&memory, 40, CU_MEMHOSTALLOC_DEVICEMAP));
  auto* const words = static_cast<int*>(memory);
  std::fill_n(words, 10, 7);
  CUdeviceptr address = 0;
  must(cuMemHostGetDevicePointer(&address, words + 8, 0));
  must(kernel.launch(1, 2, address));
  CHECK(words[8] == 7);  // Nothing has waited for the kernel yet.
  must(cuStreamSynchronize(nullptr));
  CHECK(std::vector(words + 7, words + 10) == std::vector{7, 8, 8});
  expect_error(kernel.run(1, 3, address), CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds");

  expect_error(cuMemFree(address - 32), CUDA_ERROR_INVALID_VALUE, "not that of a live allocation");
  expect_error(cuMemFreeHost(words + 1), CUDA_ERROR_INVALID_VALUE, "not the start");
  must(cuMemFreeHost(memory));
  expect_error(kernel.run(1, 1, address), CUDA_ERROR_ILLEGAL_ADDRESS, "freed");
}

TEST_CASE_METHOD(Session, "Only live memory that was mapped has an address on the device") {
  CUdeviceptr address = 0;
  expect_error(cuMemHostGetDevicePointer(&address, &address, 0), CUDA_ERROR_INVALID_VALUE,
               "not into a live allocation");
  void* memory = nullptr;
  must(cuMemHostAlloc(&memory, 8, 0));
  expect_error(cuMemHostGetDevicePointer(&address, memory, 0), CUDA_ERROR_INVALID_VALUE, "mapped");

  CUcontext other = push_new_context(0);
  must(cuMemHostAlloc(&memory, 8, CU_MEMHOSTALLOC_DEVICEMAP));
  must(cuCtxDestroy(other));
  expect_error(cuMemHostGetDevicePointer(&address, memory, 0), CUDA_ERROR_INVALID_VALUE,
               "not into a live allocation");
}

}  // namespace
}  // namespace rowjit::test
