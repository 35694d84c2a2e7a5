#include "tests/stand_in/harness.hpp"

#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdlib>
#include <stdexcept>

#include "runtime/cuda/failure.hpp"
#include "runtime/cuda/nvrtc/search.hpp"

namespace rowjit::test {
namespace {

void* nvrtc_library = nullptr;

#define NVRTC(name) reinterpret_cast<decltype(&(name))>(dlsym(nvrtc_library, #name))

/// Gives why it failed.
std::string open_nvrtc() {
  try {
    nvrtc_library = runtime::cuda::open_nvrtc_library(0);
  } catch (const runtime::cuda::Failure& failure) {
    return failure.what();
  }
  int major = 0;
  int minor = 0;
  NVRTC(nvrtcVersion)(&major, &minor);
  runtime::cuda::preload_builtins(dlsym(nvrtc_library, "nvrtcVersion"), major, minor);
  return {};
}

std::string take_output(nvrtcProgram program, decltype(&nvrtcGetPTXSize) get_size,
                        decltype(&nvrtcGetPTX) get) {
  std::size_t size = 0;
  get_size(program, &size);
  std::string output(size, '\0');
  if (size > 0) get(program, output.data());
  return output;
}

}  // namespace

const stand_in::Control& control() {
  static const stand_in::Control* const found = stand_in::find_control();
  if (found == nullptr) throw std::runtime_error("libcuda.so.1 is not the stand-in");
  return *found;
}

stand_in::Counts counts() {
  stand_in::Counts counts;
  control().get_counts(&counts);
  return counts;
}

void configure(int stand_in::Config::* field, int value) {
  stand_in::Config config;
  control().get_config(&config);
  config.*field = value;
  control().set_config(&config);
}

void must(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  throw std::runtime_error("error " + std::to_string(result) + ": " + control().diagnostic());
}

void expect_error(CUresult result, CUresult code, const std::string& part) {
  const std::string diagnostic = control().diagnostic();
  CAPTURE(diagnostic, part);
  CHECK(result == code);
  CHECK(contains(diagnostic, part));
  control().clear_fault();
}

Session::Session() {
  // Late enough for any NVRTC.
  const stand_in::Config config{.driver_version = 99000, .verbose = 0};
  control().set_config(&config);
  must(cuInit(0));
  context = push_new_context(0);
}

Session::~Session() {
  control().clear_failures();
  cuCtxDestroy(context);
  while (cuCtxPopCurrent(nullptr) == CUDA_SUCCESS) {
  }
  control().clear_fault();
}

CUcontext push_new_context(int device) {
  CUcontext context = nullptr;
#if CUDA_VERSION >= 13000
  must(cuCtxCreate(&context, nullptr, 0, device));
#else
  must(cuCtxCreate(&context, 0, device));
#endif
  return context;
}

CUstream make_stream(unsigned flags) {
  CUstream stream = nullptr;
  must(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent make_event(unsigned flags) {
  CUevent event = nullptr;
  must(cuEventCreate(&event, flags));
  return event;
}

CUdeviceptr allocate(std::size_t bytes) {
  CUdeviceptr address = 0;
  must(cuMemAlloc(&address, bytes));
  return address;
}

Kernel::Kernel(const std::string& image) {
  must(cuModuleLoadData(&module, image.c_str()));
  must(cuModuleGetFunction(&function, module, "k"));
}

CUresult Kernel::launch_with(unsigned blocks, unsigned threads, void** arguments) const {
  return cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, arguments,
                        nullptr);
}

int Kernel::resident_blocks(int threads) const {
  int blocks = 0;
  must(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, threads, shared_bytes));
  return blocks;
}

std::string ptx_kernel(const std::string& body, const std::string& directives) {
  return ".version 8.1\n.target sm_90\n.address_size 64\n.entry k(.param .u64 pointer) " +
         directives + R"( {
    .reg .pred p<4>;
    .reg .b16 h<5>;
    .reg .b32 r<5>, thread;
    .reg .b64 d<5>, base, own;
    ld.param.u64 base, [pointer];
    mov.u32 thread, %tid.x;
    mad.wide.u32 own, thread, 4, base;
)" + body +
         "\n}\n";
}

std::string increment_ptx() {
  return ptx_kernel("ld.global.u32 r0, [own]; add.u32 r0, r0, 1; st.global.u32 [own], r0;");
}

bool has_nvrtc() {
  static const std::string failure = open_nvrtc();
  if (failure.empty()) return true;
  if (std::getenv("CI") != nullptr) FAIL("CI is set, so NVRTC is required: " << failure);
  WARN("Skipping CUDA: " << failure);  // CMakeLists.txt looks for these first words.
  return false;
}

std::string compile(const std::string& source, std::vector<std::string> options) {
  if (options.empty() || !options[0].starts_with("-arch")) options.emplace_back("-arch=sm_90");
  options.insert(options.end(), {"-lineinfo", "-std=c++17"});
  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());
  nvrtcProgram program = nullptr;
  const std::string text = "#define KERNEL extern \"C\" __global__ void\n#line 1\n" + source;
  NVRTC(nvrtcCreateProgram)(&program, text.c_str(), "k.cu", 0, nullptr, nullptr);
  const bool compiled = NVRTC(nvrtcCompileProgram)(program, static_cast<int>(words.size()),
                                                   words.data()) == NVRTC_SUCCESS;
  std::string output =
      !compiled ? take_output(program, NVRTC(nvrtcGetProgramLogSize), NVRTC(nvrtcGetProgramLog))
      : options[0].starts_with("-arch=compute_")
          ? take_output(program, NVRTC(nvrtcGetPTXSize), NVRTC(nvrtcGetPTX))
          : take_output(program, NVRTC(nvrtcGetCUBINSize), NVRTC(nvrtcGetCUBIN));
  NVRTC(nvrtcDestroyProgram)(&program);
  if (!compiled) throw std::runtime_error(output);
  return output;
}

}  // namespace rowjit::test
