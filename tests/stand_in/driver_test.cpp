// Entry points, devices, contexts, modules and the controls.
#include <cudaTypedefs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/stand_in/harness.hpp"

namespace rowjit::test {
namespace {

using stand_in::Config;

void* entry_point(const char* name, int version, cuuint64_t flags = CU_GET_PROC_ADDRESS_DEFAULT) {
  void* function = nullptr;
  must(cuGetProcAddress(name, &function, version, flags, nullptr));
  return function;
}

int attribute(CUdevice_attribute which) {
  int value = -1;
  must(cuDeviceGetAttribute(&value, which, 0));
  return value;
}

TEST_CASE_METHOD(Session,
                 "cuGetProcAddress picks the ABI by version, and the default stream by flag") {
  const auto exported = [](const char* symbol) { return dlsym(RTLD_DEFAULT, symbol); };
  CHECK(entry_point("cuCtxCreate", 11030) == exported("cuCtxCreate_v2"));
  CHECK(entry_point("cuCtxCreate", 12000) == exported("cuCtxCreate_v3"));
  CHECK(exported("cuCtxCreate_v2") != exported("cuCtxCreate_v3"));
  CHECK(entry_point("cuCtxGetId", 11080) == nullptr);
  CHECK(entry_point("cuNothing", 12000) == nullptr);

  const auto get_id = reinterpret_cast<PFN_cuStreamGetId_v12000>(
      entry_point("cuStreamGetId", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
  unsigned long long ids[3] = {};
  must(get_id(nullptr, &ids[0]));
  must(cuStreamGetId(CU_STREAM_PER_THREAD, &ids[1]));
  must(cuStreamGetId(nullptr, &ids[2]));
  CHECK(ids[0] == ids[1]);
  CHECK(ids[0] != ids[2]);

  configure(&Config::driver_version, 12020);
  CHECK_THROWS(entry_point("cuInit", 12030));
}

TEST_CASE_METHOD(Session, "Devices are as configured, and say that they are simulated") {
  char name[64];
  must(cuDeviceGetName(name, sizeof name, 1));
  CHECK(contains(name, "stand-in"));
  expect_error(cuDeviceGetName(name, sizeof name, 2), CUDA_ERROR_INVALID_DEVICE, "no such device");
  CHECK(attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) == 8);
  CHECK(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) == 227 * 1024);
  configure(&Config::arch, 86);
  CHECK(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) == 6);
  CHECK(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) == 99 * 1024);
  configure(&Config::devices, 0);
  CHECK(cuInit(0) == CUDA_ERROR_NO_DEVICE);
}

// CMakeLists.txt sets the variables.
TEST_CASE("The environment configures the stand-in", "[.environment]") {
  CHECK(cuInit(0) == CUDA_ERROR_NO_DEVICE);
  must(cuInit(0));
  CHECK(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) == 12);
  CHECK(attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) == 3);
}

TEST_CASE_METHOD(Session, "Images are refused as a driver refuses them") {
  CUmodule module = nullptr;
  const auto load = [&](const std::string& image) {
    return cuModuleLoadData(&module, image.c_str());
  };
  CHECK(load("nonsense") == CUDA_ERROR_INVALID_IMAGE);
  configure(&Config::arch, 89);
  CHECK(load(increment_ptx()) == CUDA_ERROR_INVALID_PTX);
  configure(&Config::arch, 120);
  configure(&Config::driver_version, 12000);
  CHECK(load(increment_ptx()) == CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  configure(&Config::driver_version, 12010);
  CHECK(load(increment_ptx()) == CUDA_SUCCESS);

  if (!has_nvrtc()) return;
  const std::string cubin = compile("KERNEL k() {}", {"-arch=sm_86"});
  configure(&Config::driver_version, 99000);
  for (const int arch : {80, 86, 89, 90}) {
    CAPTURE(arch);
    configure(&Config::arch, arch);
    CHECK(load(cubin) == (arch == 86 || arch == 89 ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU));
  }
  configure(&Config::arch, 86);
  configure(&Config::driver_version, 11080);
  CHECK(load(cubin) == CUDA_ERROR_INVALID_IMAGE);
  configure(&Config::refuse_newer_cubins, 0);
  CHECK(load(cubin) == CUDA_SUCCESS);
}

TEST_CASE_METHOD(Session, "Launches keep to the limits of the device and the kernel") {
  Kernel kernel(ptx_kernel("", ".maxntid 256, 1, 1 .minnctapersm 3"));
  CUdeviceptr none = 0;
  void* arguments[] = {&none};
  constexpr CUresult kInvalid = CUDA_ERROR_INVALID_VALUE;
  expect_error(kernel.launch(0, 32, none), kInvalid, "grid");
  expect_error(kernel.launch(1U << 31, 32, none), kInvalid, "grid");
  expect_error(
      cuLaunchKernel(kernel.function, 1, 65536, 1, 1, 1, 1, 0, nullptr, arguments, nullptr),
      kInvalid, "grid");
  expect_error(kernel.launch(1, 1025, none), kInvalid, "block");
  expect_error(kernel.launch(1, 257, none), kInvalid, ".maxntid");
  expect_error(cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  228 * 1024),
               kInvalid, "shared memory");

  CHECK(kernel.resident_blocks(256) == 3);
  kernel.shared_bytes = 100 * 1024;
  must(cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                          100 * 1024));
  CHECK(kernel.resident_blocks(256) == 2);
}

TEST_CASE_METHOD(Session, "Handles and memory belong to a context") {
  Kernel kernel(increment_ptx());
  const CUdeviceptr memory = upload(std::vector(32, 0));
  CUresult from_thread = CUDA_SUCCESS;
  std::thread([&] { from_thread = kernel.launch(1, 32, memory); }).join();
  expect_error(from_thread, CUDA_ERROR_INVALID_CONTEXT, "no context");

  CUstream stream = make_stream();
  CUcontext other = push_new_context(1);
  constexpr CUresult kHandle = CUDA_ERROR_INVALID_HANDLE;
  expect_error(kernel.launch(1, 32, memory), kHandle, "one context");
  expect_error(cuModuleUnload(kernel.module), kHandle, "another context");
  CUevent event = make_event();
  expect_error(cuEventRecord(event, stream), kHandle, "different contexts");
  expect_error(Kernel(increment_ptx()).run(1, 32, memory), CUDA_ERROR_ILLEGAL_ADDRESS,
               "another device");

  const CUdeviceptr remote = allocate(4);
  const auto describe = [](CUdeviceptr address) {
    std::vector<int> values(3, 9);
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                        CU_POINTER_ATTRIBUTE_IS_MANAGED};
    void* results[] = {values.data(), &values[1], &values[2]};
    must(cuPointerGetAttributes(3, attributes, results, address));
    return values;
  };
  CHECK(describe(remote + 3) == std::vector<int>{CU_MEMORYTYPE_DEVICE, 1, 0});
  CHECK(describe(remote + 4)[0] == 0);
  must(cuCtxDestroy(other));
  CHECK(describe(remote)[0] == 0);
  expect_error(cuEventQuery(event), kHandle, "destroyed");
  expect_error(cuCtxPushCurrent(other), CUDA_ERROR_CONTEXT_IS_DESTROYED, "destroyed");
  CHECK(kernel.run(1, 32, memory) == CUDA_SUCCESS);
}

TEST_CASE_METHOD(Session, "A primary context keeps its handle over a reset, and nothing else") {
  CUcontext handles[2] = {};
  unsigned long long ids[2] = {};
  must(cuDevicePrimaryCtxRetain(&handles[0], 0));
  must(cuCtxSetCurrent(handles[0]));
  must(cuCtxGetId(nullptr, &ids[0]));
  const Kernel kernel(increment_ptx());
  must(cuDevicePrimaryCtxReset(0));
  CHECK(cuCtxSynchronize() == CUDA_ERROR_CONTEXT_IS_DESTROYED);
  must(cuDevicePrimaryCtxRetain(&handles[1], 0));
  must(cuCtxGetId(nullptr, &ids[1]));
  CHECK(handles[0] == handles[1]);
  CHECK(ids[0] != ids[1]);
  CHECK(kernel.launch(1, 1, CUdeviceptr{}) == CUDA_ERROR_INVALID_HANDLE);
  must(cuDevicePrimaryCtxRelease(0));
  must(cuDevicePrimaryCtxRelease(0));
  CHECK(cuDevicePrimaryCtxRelease(0) == CUDA_ERROR_INVALID_CONTEXT);
}

TEST_CASE_METHOD(Session, "A forked child cannot use CUDA") {
  const pid_t child = fork();
  if (child == 0) _exit(cuInit(0) == cuCtxSynchronize() ? cuInit(0) : 0);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(WEXITSTATUS(status) == CUDA_ERROR_NOT_INITIALIZED);
  CHECK(cuCtxSynchronize() == CUDA_SUCCESS);
}

TEST_CASE_METHOD(Session, "Calls fail on request, and are counted") {
  const stand_in::Counts before = counts();
  const std::int64_t allocation_calls = control().count_calls("cuMemAlloc");
  CUdeviceptr address = 0;
  control().fail_call("cuMemAlloc", 2, CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuMemAlloc(&address, 8) == CUDA_SUCCESS);
  CHECK(cuMemAlloc(&address, 8) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuMemAlloc(&address, 8) == CUDA_SUCCESS);
  control().fail_call(nullptr, 1, CUDA_ERROR_UNKNOWN);
  control().fail_call("cuInit", 0, CUDA_ERROR_NO_DEVICE);
  control().fail_call("cuGraphLaunch", 1, CUDA_ERROR_UNKNOWN);
  CHECK(cuMemFree(address) == CUDA_ERROR_UNKNOWN);
  CHECK(cuInit(0) == CUDA_ERROR_NO_DEVICE);
  CHECK(cuInit(0) == CUDA_ERROR_NO_DEVICE);
  CHECK(control().clear_failures() == 1);

  const Kernel kernel(ptx_kernel(""));
  must(kernel.run(1, 1, address));
  make_event();
  const stand_in::Counts after = counts();
  CHECK(control().count_calls("cuMemAlloc") == allocation_calls + 3);
  CHECK(after.allocations == before.allocations + 2);
  CHECK(after.live_bytes == before.live_bytes + 16);
  CHECK(after.launches == before.launches + 1);
  CHECK(after.synchronizations == before.synchronizations + 1);
  CHECK(after.live_modules == before.live_modules + 1);
  CHECK(after.live_events == before.live_events + 1);
  must(cuModuleUnload(kernel.module));
  CHECK(counts().module_unloads == before.module_unloads + 1);
  CHECK(counts().live_modules == before.live_modules);
}

TEST_CASE_METHOD(Session, "Many threads can launch at once") {
  const Kernel kernel(ptx_kernel("red.add.u32 [base], 1;"));
  const CUdeviceptr total = upload(std::vector{0});
  std::atomic<int> errors = 0;
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&, own = kernel]() mutable {
      own.stream = CU_STREAM_PER_THREAD;
      errors += cuCtxSetCurrent(context);
      for (int i = 0; i < 500; ++i)
        errors += own.launch(1, 32, total) + cuStreamSynchronize(own.stream);
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(errors == 0);
  CHECK(download<int>(total, 1)[0] == 4 * 500 * 32);
}

}  // namespace
}  // namespace rowjit::test
