#include "runtime/cuda/driver.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdio>

#include "base/format.hpp"
#include "runtime/cuda/backend.hpp"

namespace rowjit::runtime::cuda {
namespace {

constexpr int kOldestDriver = 12000;

std::atomic<bool> is_open = false, forked_when_open = false;
const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { forked_when_open = is_open.load(); });

[[noreturn]] void missing(const std::string& what) { throw Failure(ErrorCode::unsupported, what); }

std::string explain(const Driver& api, CUresult result) {
  const char *name = nullptr, *text = nullptr;
  if (api.cuGetErrorName.pointer(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString.pointer(result, &text) != CUDA_SUCCESS) {
    return formatted("error {}", static_cast<int>(result));
  }
  return formatted("{} ({})", name, text);
}

Driver load() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) missing(formatted("no NVIDIA driver was found ({})", dlerror()));
  const auto get_version =
      reinterpret_cast<PFN_cuDriverGetVersion_v2020>(dlsym(library, "cuDriverGetVersion"));
  const auto initialize = reinterpret_cast<PFN_cuInit_v2000>(dlsym(library, "cuInit"));
  const auto find =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  if (get_version == nullptr || initialize == nullptr) missing("libcuda.so.1 is not a CUDA driver");

  const CUresult started = initialize(0);
  if (started == CUDA_ERROR_STUB_LIBRARY) {
    missing("no NVIDIA driver was found (libcuda.so.1 is only the toolkit's stub)");
  }
  if (started == CUDA_ERROR_NO_DEVICE) missing("the NVIDIA driver found no GPU");
  Driver api;
  if (const CUresult result = get_version(&api.version); result != CUDA_SUCCESS) {
    missing(formatted("cuDriverGetVersion failed with error {}", static_cast<int>(result)));
  }
  if (api.version < kOldestDriver || find == nullptr) {
    missing(formatted("the NVIDIA driver is for CUDA {}, and {} or later is needed",
                      version_text(api.version), version_text(kOldestDriver)));
  }
  const auto resolve = [&]<class Pointer>(DriverFunction<Pointer>& function, int abi) {
    void* address = nullptr;  // It stays null, with no error, if there is no such function.
    if (find(function.name, &address, abi, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) !=
            CUDA_SUCCESS ||
        address == nullptr) {
      missing(formatted("the NVIDIA driver lacks {}", function.name));
    }
    function.pointer = reinterpret_cast<Pointer>(address);
  };
#define ROWJIT_RESOLVE(name, abi) resolve(api.name, abi);
  ROWJIT_DRIVER_FUNCTIONS(ROWJIT_RESOLVE)
#undef ROWJIT_RESOLVE
  if (started != CUDA_SUCCESS) missing("cuInit failed with " + explain(api, started));
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = load();  // Tried again if it throws.
  return api;
}

int installed_driver_version() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return 0;
  const auto get =
      reinterpret_cast<PFN_cuDriverGetVersion_v2020>(dlsym(library, "cuDriverGetVersion"));
  int version = 0;
  return get != nullptr && get(&version) == CUDA_SUCCESS ? version : 0;
}

const Driver& open_driver() {
  if (forked_when_open)
    missing("CUDA cannot be used in a child that was forked after its parent used it");
  // Set first, so that a child never waits for a load that a thread of its parent had begun.
  if (!is_open) is_open = true;
  return driver();
}

void fail(const char* function, CUresult result) {
  throw Failure(
      result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::device_error,
      formatted("{} failed with {}", function, explain(driver(), result)));
}

void warn(const char* function, CUresult result) noexcept {
  if (result == CUDA_ERROR_DEINITIALIZED) return;
  std::fprintf(stderr, "rowjit: warning: %s failed with error %d\n", function, result);
}

}  // namespace rowjit::runtime::cuda
