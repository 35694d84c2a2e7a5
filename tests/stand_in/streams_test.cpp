// Ordering between streams, lifetimes of what they use, and capture.
#include <cudaTypedefs.h>

#include <atomic>
#include <functional>
#include <future>

#include "tests/stand_in/harness.hpp"

namespace rowjit::test {
namespace {

constexpr CUresult kUnsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;

/// A counter, and a kernel that adds one to it on a non-blocking stream.
struct Counter : Session {
  Counter() { kernel.stream = stream; }

  void increment() const { must(kernel.launch(1, 1, memory)); }
  int read() const { return download<int>(memory, 1)[0]; }
  void begin_capture(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) const {
    must(cuStreamBeginCapture(stream, mode));
  }
  CUresult end_capture() { return cuStreamEndCapture(stream, &graph); }
  CUgraphExec instantiate() {
    must(end_capture());
    CUgraphExec executable = nullptr;
    must(cuGraphInstantiateWithFlags(&executable, graph, 0));
    must(cuGraphDestroy(graph));
    return executable;
  }

  CUstream stream = make_stream();
  Kernel kernel{increment_ptx()};
  CUdeviceptr memory = upload(std::vector{0});
  CUgraph graph = nullptr;
};

TEST_CASE_METHOD(Counter, "Work is done only when something waits for it") {
  increment();
  CHECK(read() == 0);
  CUevent event = make_event();
  must(cuEventRecord(event, stream));
  increment();
  must(cuStreamWaitEvent(nullptr, event, 0));
  CHECK(read() == 1);
  CHECK(cuEventQuery(event) == CUDA_SUCCESS);
  CHECK(cuStreamQuery(stream) == CUDA_ERROR_NOT_READY);
  CHECK(cuStreamQuery(stream) == CUDA_SUCCESS);
  CHECK(read() == 2);
}

TEST_CASE_METHOD(Counter, "Only blocking streams are ordered with the legacy stream") {
  for (CUstream other : {make_stream(CU_STREAM_DEFAULT), CU_STREAM_PER_THREAD, stream}) {
    kernel.stream = other;
    const int ten = 10;
    must(cuMemcpyHtoD(memory, &ten, sizeof ten));
    increment();
    must(cuStreamSynchronize(other));
    CHECK(read() == (other == stream ? 10 : 11));
  }
}

TEST_CASE_METHOD(Counter, "A held stream stays in flight until it is released") {
  CUevent start = make_event();
  CUevent end = make_event();
  control().hold_stream(stream);
  must(cuEventRecord(start, stream));
  increment();
  must(cuEventRecord(end, stream));
  float milliseconds = -1;
  for (int i = 0; i < 3; ++i) CHECK(cuEventQuery(end) == CUDA_ERROR_NOT_READY);
  CHECK(cuEventElapsedTime(&milliseconds, start, end) == CUDA_ERROR_NOT_READY);
  auto waiter = std::async(std::launch::async, cuEventSynchronize, end);
  CHECK(waiter.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  CHECK(read() == 0);
  control().release_stream(stream);
  CHECK(waiter.get() == CUDA_SUCCESS);
  CHECK(read() == 1);
  must(cuEventElapsedTime(&milliseconds, start, end));
  CHECK(milliseconds > 0);
}

TEST_CASE_METHOD(Counter, "A launch in flight or in a graph needs its module and its memory") {
  const bool in_graph = GENERATE(false, true);
  const bool unloads = GENERATE(false, true);
  if (in_graph) begin_capture();
  increment();
  CUgraphExec executable = in_graph ? instantiate() : nullptr;
  must(unloads ? cuModuleUnload(kernel.module) : cuMemFree(memory));
  if (in_graph) must(cuGraphLaunch(executable, stream));
  expect_error(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS,
               unloads ? "unloaded" : "freed");
}

TEST_CASE_METHOD(Counter,
                 "Stream-ordered memory exists only between its two points in the stream") {
  const std::int64_t live = counts().live_allocations;
  CUdeviceptr buffer = 0;
  must(cuMemAllocAsync(&buffer, 4, stream));
  must(cuMemsetD32(buffer, 0, 1));
  expect_error(cuStreamSynchronize(nullptr), CUDA_ERROR_ILLEGAL_ADDRESS, "before it is allocated");
  must(cuMemFree(buffer));

  must(cuMemAllocAsync(&buffer, 4, stream));
  must(cuMemsetD32Async(buffer, 6, 1, stream));
  must(kernel.launch(1, 1, buffer));
  must(cuMemcpyDtoDAsync(memory, buffer, 4, stream));
  must(cuMemFreeAsync(buffer, stream));
  CHECK(cuMemFreeAsync(buffer, stream) == CUDA_ERROR_INVALID_VALUE);
  must(cuStreamSynchronize(stream));
  CHECK(read() == 7);
  CHECK(counts().live_allocations == live);
}

TEST_CASE_METHOD(Counter, "A graph replays its work, with memory of its own") {
  const std::int64_t live = counts().live_allocations;
  begin_capture();
  CUdeviceptr buffer = 0;
  must(cuMemAllocAsync(&buffer, 4, stream));
  must(cuMemcpyDtoDAsync(buffer, memory, 4, stream));
  must(kernel.launch(1, 1, buffer));
  must(cuMemcpyDtoDAsync(memory, buffer, 4, stream));
  must(cuMemFreeAsync(buffer, stream));
  CUgraphExec executable = instantiate();
  must(cuCtxSynchronize());
  CHECK(read() == 0);
  for (int i = 0; i < 3; ++i) must(cuGraphLaunch(executable, nullptr));
  CHECK(read() == 3);
  expect_error(kernel.run(1, 1, buffer), CUDA_ERROR_ILLEGAL_ADDRESS, "after it is freed");
  must(cuGraphExecDestroy(executable));
  CHECK(counts().live_allocations == live);
}

TEST_CASE_METHOD(Counter, "What a graph does not free outlives it") {
  const std::int64_t live = counts().live_allocations;
  begin_capture();
  CUdeviceptr buffer = 0;
  must(cuMemAllocAsync(&buffer, 4, stream));
  must(cuMemsetD32Async(buffer, 5, 1, stream));
  CUgraphExec executable = instantiate();
  must(cuGraphLaunch(executable, nullptr));
  must(cuCtxSynchronize());
  must(cuMemFree(buffer));
  must(cuGraphLaunch(executable, nullptr));
  must(cuGraphExecDestroy(executable));
  CHECK(download<int>(buffer, 1)[0] == 5);
  must(cuMemFree(buffer));
  CHECK(counts().live_allocations == live);
}

TEST_CASE_METHOD(Counter, "A forbidden call invalidates the capture") {
  CUevent before = make_event();
  CUevent during = make_event();
  must(cuEventRecord(before, stream));
  CUdeviceptr address = 0;
  unsigned long long id = 0;
  const std::pair<std::function<CUresult()>, CUresult> calls[] = {
      {[&] { return cuMemAlloc(&address, 4); }, kUnsupported},
      {[&] { return cuMemFree(memory); }, kUnsupported},
      {[&] { return cuMemAllocAsync(&address, 4, nullptr); }, kUnsupported},
      {[&] { return cuModuleUnload(kernel.module); }, kUnsupported},
      {[&] { return cuCtxSynchronize(); }, kUnsupported},
      {[&] { return cuStreamSynchronize(stream); }, kUnsupported},
      {[&] { return cuStreamGetId(stream, &id); }, kUnsupported},
      {[&] { return cuEventQuery(before); }, kUnsupported},
      {[&] { return cuEventQuery(during); }, CUDA_ERROR_CAPTURED_EVENT},
      {[&] { return cuStreamWaitEvent(stream, before, 0); }, CUDA_ERROR_STREAM_CAPTURE_ISOLATION},
  };
  for (const auto& [call, code] : calls) {
    begin_capture();
    must(cuEventRecord(during, stream));
    CHECK(call() == code);
    CHECK(kernel.launch(1, 1, memory) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CHECK(end_capture() == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
  CHECK(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL) == kUnsupported);
  stream = make_stream(CU_STREAM_DEFAULT);
  begin_capture();
  CHECK(cuMemsetD32(memory, 0, 1) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

TEST_CASE_METHOD(Counter, "The two modes decide what another thread may do during capture") {
  const auto capture_mode =
      GENERATE(CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  const auto thread_mode = GENERATE(CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED);
  begin_capture(capture_mode);
  const CUresult result = std::async(std::launch::async, [&] {
                            CUstreamCaptureMode mode = thread_mode;
                            CUdeviceptr address = 0;
                            must(cuThreadExchangeStreamCaptureMode(&mode));
                            must(cuCtxSetCurrent(context));
                            return cuMemAlloc(&address, 4);
                          }).get();
  const bool forbidden = capture_mode == thread_mode;
  CHECK(result == (forbidden ? kUnsupported : CUDA_SUCCESS));
  CHECK(end_capture() == (forbidden ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS));
}

TEST_CASE_METHOD(Counter, "A stream that forks from a capture must rejoin it") {
  const bool joins = GENERATE(false, true);
  CUevent event = make_event();
  kernel.stream = make_stream();
  begin_capture();
  must(cuEventRecord(event, stream));
  must(cuStreamWaitEvent(kernel.stream, event, 0));
  increment();
  must(cuEventRecord(event, kernel.stream));
  if (joins) must(cuStreamWaitEvent(stream, event, 0));
  CHECK(end_capture() == (joins ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED));
}

TEST_CASE_METHOD(Counter, "A user object lives until the last launch of its graph is done") {
  std::atomic<int> outcome = -1;
  const auto destroy = [](void* pointer) { *static_cast<std::atomic<int>*>(pointer) = cuInit(0); };
  CUuserObject object = nullptr;
  must(cuUserObjectCreate(&object, &outcome, destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  begin_capture();
  CUstreamCaptureStatus status{};
  const auto get_info = reinterpret_cast<PFN_cuStreamGetCaptureInfo_v11030>(
      dlsym(RTLD_DEFAULT, "cuStreamGetCaptureInfo_v2"));
  must(get_info(stream, &status, nullptr, &graph, nullptr, nullptr));
  CHECK(status == CU_STREAM_CAPTURE_STATUS_ACTIVE);
  must(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  CUgraphExec executable = instantiate();
  must(cuGraphLaunch(executable, stream));
  must(cuGraphExecDestroy(executable));
  CHECK(outcome == -1);
  must(cuStreamSynchronize(stream));
  CHECK(outcome == CUDA_ERROR_NOT_PERMITTED);
}

}  // namespace
}  // namespace rowjit::test
