// Stream capture, graphs and user objects.
#include <climits>
#include <utility>

#include "tests/support/stand_in/driver/entry.hpp"

namespace rowjit::stand_in {
namespace {

void check_mode(CUstreamCaptureMode mode) {
  require(static_cast<unsigned>(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED, "unknown mode");
}

void exchange_capture_mode(CUstreamCaptureMode* mode) {
  check_mode(output(mode));
  std::swap(*mode, this_thread().capture_mode);
}

void begin_capture(CUstream handle, CUstreamCaptureMode mode) {
  check_mode(mode);
  const std::shared_ptr<Stream> stream = find_stream(handle);
  check_usable(*stream->context);
  require(!stream->is_legacy(), "the legacy stream cannot be captured",
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream->capture, "the stream is already capturing", CUDA_ERROR_ILLEGAL_STATE);
  const auto graph = std::make_shared<Graph>();
  graph->context = stream->context;
  graph->capturing = true;
  stream->capture = std::make_shared<Capture>(
      Capture{next_serial(), thread_serial(), mode, driver().graphs.add(graph), graph, {stream}});
  driver().captures.push_back(stream->capture);
}

void detach(Capture& capture) {
  capture.graph->capturing = false;
  for (const auto& stream : std::exchange(capture.streams, {})) {
    stream->capture = nullptr;
    stream->captured_tasks.clear();
  }
  // This may destroy it.
  std::erase_if(driver().captures, [&](const auto& other) { return other.get() == &capture; });
}

void end_capture(CUstream handle, CUgraph* graph) {
  const std::shared_ptr<Stream> stream = find_stream(handle);
  const std::shared_ptr<Capture> capture = stream->capture;
  output(graph) = nullptr;
  require(capture != nullptr, "the stream is not capturing", CUDA_ERROR_ILLEGAL_STATE);
  require(capture->streams[0] == stream, "the capture began on another stream",
          CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == thread_serial(),
          "the capture began on another thread", CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  const bool joined = stream->captured_tasks.size() == capture->graph->tasks.size();
  if (capture->invalidated || !joined) abandon_capture(*capture);
  require(!capture->invalidated, "an earlier call invalidated the capture",
          CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  require(joined, "a stream has not rejoined the capture", CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  detach(*capture);
  *graph = capture->handle;
}

void get_capture_info(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                      CUgraph* graph, const CUgraphNode** dependencies,
                      std::size_t* dependency_count) {
  require(dependencies == nullptr && dependency_count == nullptr, "nodes are not simulated",
          CUDA_ERROR_NOT_SUPPORTED);
  const std::shared_ptr<Stream> stream = find_stream(handle);
  check_legacy_use(*stream, false);
  output(status) = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!stream->capture) return;
  *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  if (stream->capture->invalidated) return;
  *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (id != nullptr) *id = stream->capture->id;
  if (graph != nullptr) *graph = stream->capture->handle;
}

void get_capture_id(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id) {
  get_capture_info(handle, status, id, nullptr, nullptr, nullptr);
}

void is_capturing(CUstream handle, CUstreamCaptureStatus* status) {
  get_capture_id(handle, status, nullptr);
}

#if CUDA_VERSION >= 12030
void get_capture_edges(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                       CUgraph* graph, const CUgraphNode** dependencies,
                       const CUgraphEdgeData** edges, std::size_t* dependency_count) {
  require(edges == nullptr, "edges are not simulated", CUDA_ERROR_NOT_SUPPORTED);
  get_capture_info(handle, status, id, graph, dependencies, dependency_count);
}
#endif

std::shared_ptr<Graph> finished_graph(CUgraph handle) {
  std::shared_ptr<Graph> graph = driver().graphs.at(handle, CUDA_ERROR_INVALID_VALUE);
  require(!graph->capturing, "the graph is still being captured", CUDA_ERROR_ILLEGAL_STATE);
  return graph;
}

void instantiate(CUgraphExec* executable, CUgraph handle, unsigned long long flags) {
  current_context();
  require(flags == 0, "flags are not simulated", CUDA_ERROR_NOT_SUPPORTED);
  CUgraphExec& result = output(executable);
  const std::shared_ptr<Graph> graph = finished_graph(handle);
  require(!graph->has_memory_nodes || graph->instance.expired(),
          "a graph that allocates can have only one instance", CUDA_ERROR_NOT_SUPPORTED);
  const auto instance = std::make_shared<Graph>(*graph);
  graph->instance = instance;
  result = driver().executables.add(instance);
}

void launch_graph(CUgraphExec handle, CUstream stream_handle) {
  const std::shared_ptr<Stream> stream = stream_for_work(stream_handle);
  forbid_if_capturing(*stream);
  submit(stream, [graph = driver().executables.at(handle, CUDA_ERROR_INVALID_VALUE)] {
    for (const Task& task : graph->tasks) task();
  });
}

void destroy_executable(CUgraphExec handle) {
  driver().executables.at(handle, CUDA_ERROR_INVALID_VALUE);
  driver().executables.remove(handle);
}

void destroy_graph(CUgraph handle) {
  finished_graph(handle);
  driver().graphs.remove(handle);
}

void check_count(unsigned count) { require(count > 0 && count <= INT_MAX, "an invalid count"); }

void create_user_object(CUuserObject* handle, void* pointer, CUhostFn destroy, unsigned count,
                        unsigned flags) {
  check_count(count);
  require(destroy != nullptr && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
          "no destructor, or flags other than CU_USER_OBJECT_NO_DESTRUCTOR_SYNC");
  CUuserObject& result = output(handle);
  auto object = std::make_shared<UserObject>(destroy, pointer);
  object->user_references = count;
  ++driver().live_user_objects;
  result = driver().user_objects.add(std::move(object));
}

void retain_user_object(CUuserObject handle, unsigned count) {
  check_count(count);
  driver().user_objects.at(handle, CUDA_ERROR_INVALID_VALUE)->user_references += count;
}

void release_user_object(CUuserObject handle, unsigned count) {
  check_count(count);
  const auto object = driver().user_objects.at(handle, CUDA_ERROR_INVALID_VALUE);
  require(count <= object->user_references, "the caller does not own that many references");
  object->user_references -= count;
  if (object->user_references == 0) driver().user_objects.remove(handle);
}

void retain_in_graph(CUgraph graph_handle, CUuserObject handle, unsigned count, unsigned flags) {
  check_count(count);
  require(flags <= CU_GRAPH_USER_OBJECT_MOVE, "unknown flags");
  const auto graph = driver().graphs.at(graph_handle, CUDA_ERROR_INVALID_VALUE);
  const auto object = driver().user_objects.at(handle, CUDA_ERROR_INVALID_VALUE);
  if (flags == CU_GRAPH_USER_OBJECT_MOVE) release_user_object(handle, count);
  graph->user_objects.push_back(object);
}

}  // namespace

UserObject::~UserObject() {
  --driver().live_user_objects;
  driver().due_destructors.emplace_back(destroy, pointer);
}

void abandon_capture(Capture& capture) {
  driver().graphs.remove(capture.handle);
  detach(capture);
}

void check_capture_is_valid(const Stream& stream) {
  require(!stream.capture || !stream.capture->invalidated,
          "an earlier call invalidated the capture", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

void forbid_if_capturing(const Stream& stream) {
  if (!stream.capture) return;
  stream.capture->invalidated = true;
  refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed on a stream during its capture");
}

void forbid_during_capture() {
  const CUstreamCaptureMode mode = this_thread().capture_mode;
  if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  bool forbidden = false;
  for (const auto& capture : driver().captures) {
    const bool conflicts = capture->thread == thread_serial()
                               ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                               : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                     mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    capture->invalidated |= conflicts;
    forbidden |= conflicts;
  }
  require(!forbidden, "not allowed during stream capture, unless this thread's mode is relaxed",
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void check_legacy_use(const Stream& stream, bool invalidate) {
  if (!stream.is_legacy()) return;
  for (const auto& other : stream.context->streams) {
    if (!other->blocking || !other->capture) continue;
    other->capture->invalidated |= invalidate;
    refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
           "the legacy stream is used during the capture of a blocking stream");
  }
}

STAND_IN_ENTRY(cuThreadExchangeStreamCaptureMode, , 10010, exchange_capture_mode)
STAND_IN_ENTRY(cuStreamBeginCapture, _v2, 10010, begin_capture)
STAND_IN_ENTRY(cuStreamEndCapture, , 10000, end_capture)
STAND_IN_ENTRY(cuStreamIsCapturing, , 10000, is_capturing)
STAND_IN_ENTRY(cuStreamGetCaptureInfo, , 10010, get_capture_id)
STAND_IN_ENTRY(cuStreamGetCaptureInfo, _v2, 11030, get_capture_info)
#if CUDA_VERSION >= 12030
STAND_IN_ENTRY(cuStreamGetCaptureInfo, _v3, 12030, get_capture_edges)
#endif
STAND_IN_ENTRY(cuGraphInstantiateWithFlags, , 11040, instantiate)
STAND_IN_ENTRY(cuGraphLaunch, , 10000, launch_graph)
STAND_IN_ENTRY(cuGraphExecDestroy, , 10000, destroy_executable)
STAND_IN_ENTRY(cuGraphDestroy, , 10000, destroy_graph)
STAND_IN_ENTRY(cuUserObjectCreate, , 11030, create_user_object)
STAND_IN_ENTRY(cuUserObjectRetain, , 11030, retain_user_object)
STAND_IN_ENTRY(cuUserObjectRelease, , 11030, release_user_object)
STAND_IN_ENTRY(cuGraphRetainUserObject, , 11030, retain_in_graph)

}  // namespace rowjit::stand_in
