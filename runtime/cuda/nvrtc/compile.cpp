#include "runtime/cuda/nvrtc/compile.hpp"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <memory>

#include "base/format.hpp"
#include "base/large_stack.hpp"
#include "runtime/cuda/failure.hpp"
#include "runtime/cuda/nvrtc/search.hpp"
#include "runtime/cuda/nvrtc/use.hpp"
#include "runtime/cuda/version.hpp"

namespace rowjit::runtime::cuda {
namespace {

class Nvrtc {
 public:
  explicit Nvrtc(int driver_version) : library_(open_nvrtc_library(driver_version)) {
    int major = 0, minor = 0, count = 0;
    call<decltype(nvrtcVersion)>("nvrtcVersion", &major, &minor);
    version_ = 1000 * major + 10 * minor;
    preload_builtins(dlsym(library_, "nvrtcVersion"), major, minor);
    call<decltype(nvrtcGetNumSupportedArchs)>("nvrtcGetNumSupportedArchs", &count);
    archs_.resize(count);
    call<decltype(nvrtcGetSupportedArchs)>("nvrtcGetSupportedArchs", archs_.data());
  }

  [[nodiscard]] int version() const { return version_; }

  /// The newest that NVRTC knows and that a GPU of `arch` runs the PTX of.
  [[nodiscard]] int nearest_arch(int arch) const {
    constexpr int kOldestArch = 70;  // The first with a memory model.
    const auto known = std::ranges::upper_bound(archs_, arch);
    if (known != archs_.begin() && arch >= kOldestArch) return known[-1];
    throw Failure(ErrorCode::unsupported,
                  formatted("sm_{} is too old: with NVRTC {}, sm_{} or later is needed", arch,
                            version_text(version_), std::max(archs_.front(), kOldestArch)));
  }

  template <class Function>
  Function* find(const char* name) const {
    void* const address = dlsym(library_, name);
    if (address == nullptr)
      throw Failure(ErrorCode::unsupported, formatted("NVRTC lacks {}", name));
    return reinterpret_cast<Function*>(address);
  }

  void check(const char* name, nvrtcResult result, const std::string& log = {}) const {
    if (result == NVRTC_SUCCESS) return;
    throw Failure(
        result == NVRTC_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::device_error,
        formatted("{} of NVRTC {} failed with {}{}{}", name, version_text(version_),
                  find<decltype(nvrtcGetErrorString)>("nvrtcGetErrorString")(result),
                  log.empty() ? "" : ":\n", log));
  }

  template <class Function, class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    check(name, find<Function>(name)(arguments...));
  }

  /// Through a pair such as nvrtcGetPTXSize and nvrtcGetPTX.
  template <class Bytes>
  Bytes fetch(nvrtcProgram program, const std::string& name) const {
    std::size_t size = 0;
    call<decltype(nvrtcGetPTXSize)>((name + "Size").c_str(), program, &size);
    Bytes bytes(size, '\0');
    call<decltype(nvrtcGetPTX)>(name.c_str(), program, bytes.data());
    if (std::is_same_v<Bytes, std::string> && size > 0) bytes.pop_back();
    return bytes;
  }

 private:
  void* library_;
  int version_ = 0;
  std::vector<int> archs_;  // In ascending order.
};

const Nvrtc& open_nvrtc(int driver_version) {
  static const Nvrtc* const nvrtc = new Nvrtc(driver_version);
  return *nvrtc;
}

}  // namespace

int nvrtc_version(int driver_version) {
  const NvrtcUse use;
  return open_nvrtc(driver_version).version();
}

Binary compile_binary(const jit::cuda::Plan& plan, int driver_version, bool listing) {
  const NvrtcUse use;
  const Nvrtc& nvrtc = open_nvrtc(driver_version);
  // Machine code wherever possible: a driver refuses the PTX of a toolkit newer than itself.
  const int arch = nvrtc.nearest_arch(plan.variant.arch);
  const bool to_cubin = arch == plan.variant.arch;
  const std::string target =
      formatted("--gpu-architecture={}_{}", to_cubin ? "sm" : "compute", arch);
  // Line numbers change no instruction, and serve profilers and the tests' stand-in driver.
  std::vector<const char*> options = {target.c_str(), "--generate-line-info"};
  for (const std::string& option : plan.options) options.push_back(option.c_str());
  if (nvrtc.version() >= 12040) options.push_back("--minimal");
  if (nvrtc.version() >= 12090) options.push_back("--no-cache");  // Or NVRTC starts the driver.
  if (listing) options.push_back("--ptxas-options=-v");

  const auto destroy = nvrtc.find<decltype(nvrtcDestroyProgram)>("nvrtcDestroyProgram");
  nvrtcProgram program = nullptr;
  nvrtc.call<decltype(nvrtcCreateProgram)>("nvrtcCreateProgram", &program, plan.source.c_str(),
                                           "rowjit.cu", 0, nullptr, nullptr);
  std::unique_ptr<nvrtcProgram, decltype(destroy)> owner(&program, destroy);
  const auto compile = nvrtc.find<decltype(nvrtcCompileProgram)>("nvrtcCompileProgram");
  nvrtcResult result = NVRTC_SUCCESS;
  // Even the smallest kernel takes NVRTC more than 64 KB.
  on_large_stack(
      [&] { result = compile(program, static_cast<int>(options.size()), options.data()); });
  Binary binary;
  binary.nvrtc_version = nvrtc.version();
  binary.log = nvrtc.fetch<std::string>(program, "nvrtcGetProgramLog");
  nvrtc.check("nvrtcCompileProgram", result, binary.log);
  if (to_cubin) binary.cubin = nvrtc.fetch<std::vector<char>>(program, "nvrtcGetCUBIN");
  if (listing || !to_cubin) binary.ptx = nvrtc.fetch<std::string>(program, "nvrtcGetPTX");
  nvrtc.check("nvrtcDestroyProgram", destroy(owner.release()));
  return binary;
}

}  // namespace rowjit::runtime::cuda
