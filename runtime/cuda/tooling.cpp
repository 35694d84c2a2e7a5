// The parts of "runtime/cuda/tooling.hpp" that need the driver.
#include "runtime/cuda/tooling.hpp"

#include "base/format.hpp"
#include "runtime/cuda/backend.hpp"
#include "runtime/cuda/nvrtc/compile.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime {
namespace {

using cuda::driver;
using cuda::Scope;

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

/// Owns a handle that `destroy` takes.
template <class Handle, class Destroy>
auto owning(Handle* handle, const Destroy& destroy) {
  const auto deleter = [&destroy](Handle* held) { destroy.or_warn(held); };
  return std::unique_ptr<Handle, decltype(deleter)>(handle, deleter);
}

auto capture(CUstream stream, const std::function<void(void*)>& enqueue) {
  CUgraph graph = nullptr;
  driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  try {
    enqueue(stream);
  } catch (...) {
    driver().cuStreamEndCapture.or_warn(stream, &graph);
    if (graph != nullptr) driver().cuGraphDestroy.or_warn(graph);
    throw;
  }
  driver().cuStreamEndCapture(stream, &graph);
  return owning(graph, driver().cuGraphDestroy);
}

auto make_event() {
  CUevent event = nullptr;
  driver().cuEventCreate(&event, CU_EVENT_DEFAULT);
  return owning(event, driver().cuEventDestroy);
}

}  // namespace

std::vector<GpuSummary> list_gpus() {
  int count = 0;
  cuda::open_driver().cuDeviceGetCount(&count);
  if (count == 0) throw Error(ErrorCode::unsupported, "the NVIDIA driver found no GPU");
  std::vector<GpuSummary> gpus;
  for (int index = 0; index < count; ++index) {
    const CUdevice device = cuda::device_at(index);
    const cuda::Properties properties = cuda::properties_of(device);
    std::array<char, 256> name = {};
    driver().cuDeviceGetName(name.data(), name.size() - 1, device);
    gpus.push_back({name.data(), properties.arch, properties.multiprocessors});
  }
  return gpus;
}

std::shared_ptr<void> gpu_allocate(int device, std::size_t bytes) {
  const Scope scope(device, nullptr);
  scope.relax();
  if (bytes == 0) return nullptr;
  CUdeviceptr start = 0;
  driver().cuMemAlloc(&start, bytes);
  return {reinterpret_cast<void*>(start), [device](void* memory) {
            try {
              const Scope again(device, nullptr);
              again.relax();
              driver().cuCtxSynchronize();
              driver().cuMemFree(address_of(memory));
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
              // The context has faulted, and whoever used it has been told.
            }
          }};
}

void gpu_upload(int device, void* to, const void* from, std::size_t bytes) {
  const Scope scope(device, nullptr);
  scope.relax();
  if (bytes > 0) driver().cuMemcpyHtoD(address_of(to), from, bytes);
  driver().cuCtxSynchronize();
}

void gpu_download(int device, void* to, const void* from, std::size_t bytes) {
  const Scope scope(device, nullptr);
  scope.relax();
  driver().cuCtxSynchronize();
  if (bytes > 0) driver().cuMemcpyDtoH(to, address_of(from), bytes);
}

void gpu_copy(int device, void* to, const void* from, std::size_t bytes, void* stream) {
  const Scope scope(device, stream);
  if (bytes > 0)
    driver().cuMemcpyDtoDAsync(address_of(to), address_of(from), bytes, scope.stream());
}

std::vector<double> gpu_time(int device, int replays, const std::function<void(void*)>& enqueue) {
  const Scope scope(device, nullptr);
  scope.relax();
  const cuda::Driver& api = driver();
  api.cuCtxSynchronize();
  CUstream stream = nullptr;
  api.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  const auto own_stream = owning(stream, api.cuStreamDestroy);
  CUgraphExec graph = nullptr;
  api.cuGraphInstantiateWithFlags(&graph, capture(stream, enqueue).get(), 0);
  const auto own_graph = owning(graph, api.cuGraphExecDestroy);

  // All are queued behind a first launch that is not timed, so the device does not wait for the
  // host.
  std::vector<decltype(make_event())> events;
  for (int i = 0; i <= replays; ++i) events.push_back(make_event());
  for (const auto& event : events) {
    api.cuGraphLaunch(graph, stream);
    api.cuEventRecord(event.get(), stream);
  }
  api.cuCtxSynchronize();
  std::vector<double> seconds;
  for (int i = 0; i < replays; ++i) {
    float milliseconds = 0;
    api.cuEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get());
    seconds.push_back(1e-3 * milliseconds);
  }
  return seconds;
}

}  // namespace rowjit::runtime

namespace rowjit::runtime::cuda {

std::vector<std::pair<std::string, std::string>> describe(bool may_load_nvrtc) {
  std::vector<std::pair<std::string, std::string>> lines;
  int driver_version = 0;
  try {
    for (const GpuSummary& gpu : list_gpus()) {
      lines.emplace_back(
          formatted("cuda:{}", lines.size()),
          formatted("{}, sm_{}, {} multiprocessors", gpu.name, gpu.arch, gpu.multiprocessors));
    }
    driver_version = driver().version;
    lines.emplace_back("cuda driver", version_text(driver_version));
  } catch (const Error& error) {
    lines.emplace_back("cuda", error.what());
  }
  try {
    lines.emplace_back("nvrtc", may_load_nvrtc ? version_text(nvrtc_version(driver_version))
                                               : "not loaded, as ROWJIT_JIT is cache-only");
  } catch (const Error& error) {
    lines.emplace_back("nvrtc", error.what());
  }
  return lines;
}

}  // namespace rowjit::runtime::cuda
