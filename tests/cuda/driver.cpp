#include "tests/cuda/driver.hpp"

#include <dlfcn.h>

#include <stdexcept>

#include "runtime/cuda/tooling.hpp"

namespace rowjit::test {
namespace {

/// For destructors. If a test is already failing, its own exception says why.
void clean_up(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::runtime_error& error) {
    if (std::uncaught_exceptions() == 0) FAIL_CHECK(error.what());
  }
}

/// Initializes the driver, and holds the context for good, as the CUDA runtime does.
CUcontext primary_context(int device) {
  CALL_DRIVER(cuInit, 2000, 0);
  CUcontext context = nullptr;
  CALL_DRIVER(cuDevicePrimaryCtxRetain, 7000, &context, device);
  return context;
}

Operands on_the_host(const Problem& problem) {
  const ScopedDevice scope({});
  return Operands(problem);
}

std::size_t bytes_of(const Tensor& tensor) {
  return static_cast<std::size_t>(element_count(tensor.shape()) * size_of(tensor.dtype()));
}

CUdeviceptr address_of(const Tensor& tensor) {
  return reinterpret_cast<CUdeviceptr>(tensor.data());
}

}  // namespace

void* find_in_driver(const char* name, int version) {
  const auto get_address = reinterpret_cast<PFN_cuGetProcAddress_v12000>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2"));
  void* function = nullptr;
  if (get_address == nullptr ||
      get_address(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, nullptr) != CUDA_SUCCESS ||
      function == nullptr) {
    throw std::runtime_error(std::string("the driver lacks ") + name);
  }
  return function;
}

void throw_if_failed(const char* name, CUresult result) {
  if (result == CUDA_SUCCESS) return;
  throw_if_diagnosed();
  throw std::runtime_error(std::string(name) + " gave error " + std::to_string(result));
}

int gpu_count() { return static_cast<int>(runtime::list_gpus().size()); }

CUcontext current_context() {
  CUcontext context = nullptr;
  CALL_DRIVER(cuCtxGetCurrent, 4000, &context);
  return context;
}

ScopedContext::ScopedContext(int device, Kind kind) : kind_(kind) {
  if (kind == Kind::kOwn) {
    CALL_DRIVER(cuInit, 2000, 0);
    CALL_DRIVER(cuCtxCreate, 3020, &context_, 0, device);
  } else {
    context_ = primary_context(device);
    CALL_DRIVER(cuCtxPushCurrent, 4000, context_);
  }
}

ScopedContext::~ScopedContext() {
  clean_up([&] {
    CUcontext popped = nullptr;
    CALL_DRIVER(cuCtxPopCurrent, 4000, &popped);
    if (kind_ == Kind::kOwn) CALL_DRIVER(cuCtxDestroy, 4000, context_);
    if (popped != context_) throw std::runtime_error("another context was left current");
  });
}

Stream::Stream(int device) : Stream(ScopedContext(device)) {}

Stream::Stream(const ScopedContext&) {
  CALL_DRIVER(cuStreamCreate, 2000, &stream_, CU_STREAM_NON_BLOCKING);
}

Stream::~Stream() {
  clean_up([&] { CALL_DRIVER(cuStreamDestroy, 4000, stream_); });
}

void Stream::wait() const {
  CALL_DRIVER(cuStreamSynchronize, 2000, stream_);
  throw_if_diagnosed();
}

ScopedHold::ScopedHold(const Stream& stream) : stream_(stream.get()) {
  if (stand_in_control() != nullptr) stand_in_control()->hold_stream(stream_);
}

ScopedHold::~ScopedHold() {
  if (stand_in_control() != nullptr) stand_in_control()->release_stream(stream_);
}

ScopedConfig::ScopedConfig(const std::function<void(stand_in::Config&)>& change) {
  if (stand_in_control() == nullptr) return;
  stand_in_control()->get_config(&saved_);
  stand_in::Config config = saved_;
  change(config);
  stand_in_control()->set_config(&config);
}

ScopedConfig::~ScopedConfig() {
  if (stand_in_control() != nullptr) stand_in_control()->set_config(&saved_);
}

Graph::Graph(const Stream& stream, const std::function<void()>& enqueue) {
  const ScopedContext context;
  CUgraph graph = nullptr;
  CALL_DRIVER(cuStreamBeginCapture, 10010, stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  try {
    enqueue();
  } catch (...) {
    // An open capture would make every later allocation fail.
    clean_up([&] { CALL_DRIVER(cuStreamEndCapture, 10000, stream.get(), &graph); });
    throw;
  }
  CALL_DRIVER(cuStreamEndCapture, 10000, stream.get(), &graph);
  CALL_DRIVER(cuGraphInstantiateWithFlags, 11040, &executable_, graph, 0);
  CALL_DRIVER(cuGraphDestroy, 10000, graph);
}

Graph::~Graph() {
  clean_up([&] { CALL_DRIVER(cuGraphExecDestroy, 10000, executable_); });
}

void Graph::launch(const Stream& stream) const {
  const ScopedContext context;
  CALL_DRIVER(cuGraphLaunch, 10000, executable_, stream.get());
}

OwnOperands::OwnOperands(const Problem& problem, int device)
    : host_(on_the_host(problem)), call_(host_.call()) {
  for (auto& [name, tensor] : call_.tensors) {
    CUdeviceptr address = 0;
    CALL_DRIVER(cuMemAlloc, 3020, &address, bytes_of(tensor));
    CALL_DRIVER(cuMemcpyHtoD, 3020, address, tensor.data(), bytes_of(tensor));
    tensor =
        Tensor(reinterpret_cast<void*>(address), tensor.dtype(), tensor.shape(), {}, gpu(device));
  }
  // A copy from pageable memory may return before its bytes have arrived.
  CALL_DRIVER(cuCtxSynchronize, 2000, );
}

OwnOperands::~OwnOperands() {
  clean_up([&] {
    for (const auto& [name, tensor] : call_.tensors)
      CALL_DRIVER(cuMemFree, 3020, address_of(tensor));
  });
}

Results OwnOperands::results() const {
  CALL_DRIVER(cuCtxSynchronize, 2000, );
  for (const auto& [arg, tensor] : call_.tensors) {
    if (!host_[arg].writable()) continue;
    CALL_DRIVER(cuMemcpyDtoH, 3020, host_[arg].data(), address_of(tensor), bytes_of(tensor));
  }
  return host_.results();
}

}  // namespace rowjit::test
