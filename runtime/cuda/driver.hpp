// The CUDA driver, opened at first use.
#pragma once

#include <cudaTypedefs.h>

#include <string>

#include "runtime/cuda/failure.hpp"
#include "runtime/cuda/version.hpp"

// Each function with the version of its ABI: later ones take other arguments under the same name.
#define ROWJIT_DRIVER_FUNCTIONS(X)            \
  X(cuCtxGetCurrent, 4000)                    \
  X(cuCtxGetDevice, 2000)                     \
  X(cuCtxGetId, 12000)                        \
  X(cuCtxPopCurrent, 4000)                    \
  X(cuCtxPushCurrent, 4000)                   \
  X(cuCtxSynchronize, 2000)                   \
  X(cuDeviceGet, 2000)                        \
  X(cuDeviceGetAttribute, 2000)               \
  X(cuDeviceGetCount, 2000)                   \
  X(cuDeviceGetName, 2000)                    \
  X(cuDevicePrimaryCtxRelease, 11000)         \
  X(cuDevicePrimaryCtxRetain, 7000)           \
  X(cuEventCreate, 2000)                      \
  X(cuEventDestroy, 4000)                     \
  X(cuEventElapsedTime, 2000)                 \
  X(cuEventQuery, 2000)                       \
  X(cuEventRecord, 2000)                      \
  X(cuEventSynchronize, 2000)                 \
  X(cuFuncSetAttribute, 9000)                 \
  X(cuGetErrorName, 6000)                     \
  X(cuGetErrorString, 6000)                   \
  X(cuGraphDestroy, 10000)                    \
  X(cuGraphExecDestroy, 10000)                \
  X(cuGraphInstantiateWithFlags, 11040)       \
  X(cuGraphLaunch, 10000)                     \
  X(cuGraphRetainUserObject, 11030)           \
  X(cuLaunchKernel, 4000)                     \
  X(cuMemAlloc, 3020)                         \
  X(cuMemAllocAsync, 11020)                   \
  X(cuMemFree, 3020)                          \
  X(cuMemFreeAsync, 11020)                    \
  X(cuMemHostAlloc, 2020)                     \
  X(cuMemHostGetDevicePointer, 3020)          \
  X(cuMemcpyDtoDAsync, 3020)                  \
  X(cuMemcpyDtoH, 3020)                       \
  X(cuMemcpyHtoD, 3020)                       \
  X(cuMemsetD32Async, 3020)                   \
  X(cuModuleGetFunction, 2000)                \
  X(cuModuleLoadData, 2000)                   \
  X(cuModuleUnload, 2000)                     \
  X(cuPointerGetAttributes, 7000)             \
  X(cuStreamBeginCapture, 10010)              \
  X(cuStreamCreate, 2000)                     \
  X(cuStreamDestroy, 4000)                    \
  X(cuStreamEndCapture, 10000)                \
  X(cuStreamGetCaptureInfo, 11030)            \
  X(cuStreamGetCtx, 9020)                     \
  X(cuStreamGetId, 12000)                     \
  X(cuStreamSynchronize, 2000)                \
  X(cuThreadExchangeStreamCaptureMode, 10010) \
  X(cuUserObjectCreate, 11030)                \
  X(cuUserObjectRelease, 11030)

namespace rowjit::runtime::cuda {

[[noreturn]] void fail(const char* function, CUresult result);
/// For destructors, which cannot throw. A driver that has shut down at exit gets no warning.
void warn(const char* function, CUresult result) noexcept;

template <class Pointer>
struct DriverFunction {
  const char* name;
  Pointer pointer = nullptr;

  /// Throws a Failure unless it succeeds.
  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    check(pointer(arguments...));
  }
  void check(CUresult result) const {
    if (result != CUDA_SUCCESS) fail(name, result);
  }
  template <class... Arguments>
  void or_warn(Arguments... arguments) const noexcept {
    if (const CUresult result = pointer(arguments...); result != CUDA_SUCCESS) warn(name, result);
  }
};

struct Driver {
  int version = 0;  ///< 12040 for 12.4.
  // cuda.h renames some of these by macros, here and wherever they are used.
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define ROWJIT_DECLARE(name, abi) DriverFunction<PFN_##name##_v##abi> name = {#name};
  ROWJIT_DRIVER_FUNCTIONS(ROWJIT_DECLARE)  // NOLINT(readability-identifier-naming)
#undef ROWJIT_DECLARE
};

/// Throws a Failure that says what is missing, or that this process is a forked child.
const Driver& open_driver();
/// The same, for code that runs only after `open_driver` has succeeded.
const Driver& driver();

}  // namespace rowjit::runtime::cuda
