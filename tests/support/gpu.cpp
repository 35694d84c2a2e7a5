#include "tests/support/gpu.hpp"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <stdexcept>
#include <string>

#include "runtime/cuda/tooling.hpp"
#include "runtime/kernels/listing.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sample.hpp"

namespace rowjit::test {
namespace {

bool driver_has_device() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) return false;
  const auto initialize = reinterpret_cast<int (*)(unsigned)>(dlsym(library, "cuInit"));
  const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(library, "cuDeviceGetCount"));
  int count = 0;
  return initialize != nullptr && get_count != nullptr && initialize(0) == 0 &&
         get_count(&count) == 0 && count > 0;
}

/// Asks in a child. A driver cannot be unloaded, and would keep the stand-in from taking its name.
bool machine_has_gpu() {
  const pid_t child = fork();
  if (child == 0) _exit(driver_has_device() ? EXIT_SUCCESS : EXIT_FAILURE);
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) {
    throw std::runtime_error("cannot start a process to look for a GPU");
  }
  return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS;
}

/// The stand-in runs only the PTX, and machine code doubles the time of a compile. NVRTC knows no
/// sm_91, so the library makes none for it.
void do_without_machine_code() {
  stand_in::Config config;
  stand_in_control()->get_config(&config);
  config.arch = 91;
  config.driver_version = 13990;  // It takes the PTX of any NVRTC that the library loads.
  stand_in_control()->set_config(&config);
}

void load_driver() {
  const std::filesystem::path stand_in =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "stand_in/libcuda.so.1";
  // Even the first may be the stand-in, by way of LD_LIBRARY_PATH.
  if (dlopen(machine_has_gpu() ? "libcuda.so.1" : stand_in.c_str(), RTLD_NOW) == nullptr) {
    throw std::runtime_error(std::string("there is no GPU, and no stand-in: ") + dlerror());
  }
  set_stand_in_control(stand_in::find_control());
  const bool is_chosen = std::getenv("STAND_IN_ARCH") || std::getenv("STAND_IN_DRIVER_VERSION");
  if (stand_in_control() != nullptr && !is_chosen && !is_thorough()) do_without_machine_code();
}

/// Empty if a kernel compiles.
std::string why_nothing_compiles() {
  try {
    runtime::compile_listing("softmax_backward cols=1", {.arch = 90},
                             runtime::ListingDepth::kBinary);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    return error.what();
  }
  return {};
}

}  // namespace

bool nvrtc_available() {
  if (is_quick()) return false;
  static const std::string failure = why_nothing_compiles();
  if (failure.empty()) return true;
  if (std::getenv("CI") != nullptr) FAIL("CI is set, so CUDA is required: " << failure);
  static std::once_flag warned;
  // tests/CMakeLists.txt looks for these first words.
  std::call_once(warned, [] { WARN("Skipping CUDA: " << failure); });
  return false;
}

bool gpu_available() {
  if (!nvrtc_available()) return false;
  static bool loaded = false;
  if (!loaded) load_driver();
  loaded = true;
  return true;
}

stand_in::Counts stand_in_counts() {
  stand_in::Counts counts;
  stand_in_control()->get_counts(&counts);
  return counts;
}

bool gpu_has_room(std::int64_t bytes) {
  try {
    runtime::gpu_allocate(current_device().index, static_cast<std::size_t>(bytes));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory || stand_in_control() != nullptr) throw;
    WARN("Skipping a test that needs " << (bytes >> 20) << " MiB on the GPU");
    return false;
  }
  return true;
}

ScopedDevice::ScopedDevice(Device device) : saved_(current_device()) { set_current_device(device); }

ScopedDevice::~ScopedDevice() {
  const std::string text = is_gpu(current_device()) ? take_diagnostic() : "";
  if (!text.empty()) FAIL_CHECK("the stand-in reports: " << text);
  set_current_device(saved_);
}

}  // namespace rowjit::test
