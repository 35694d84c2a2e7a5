// Streams. Work runs as late as it may: when the host waits for it, or for work that depends on it.
// A missing dependency therefore gives a wrong order every time, not once in a while.
#include <algorithm>

#include "tests/support/stand_in/driver/entry.hpp"

namespace rowjit::stand_in {
namespace {

/// A real queue is finite too.
constexpr std::size_t kQueueLength = 4096;
constexpr auto kHoldLimit = std::chrono::seconds(30);

void raise_fault(Context& context, const Fault& fault) {
  // In the order of Fault::Kind.
  constexpr CUresult kCodes[] = {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_MISALIGNED_ADDRESS,
                                 CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_LAUNCH_FAILED};
  context.fault = kCodes[fault.kind];
  ++driver().counts.faults;
  note_diagnostic(fault.what(), true);
}

/// What the next work on a stream waits for because of the legacy default stream.
std::vector<Point> implicit_dependencies(const Stream& stream) {
  std::vector<Point> points;
  for (const auto& other : stream.context->streams) {
    const bool joined =
        stream.blocking && other->blocking && stream.is_legacy() != other->is_legacy();
    if (joined && !other->queue.empty()) points.push_back(end_of(other));
  }
  return points;
}

/// The stream's own work, and for the legacy stream all that it synchronizes with.
std::vector<Point> outstanding_work(CUstream handle) {
  const std::shared_ptr<Stream> stream = find_stream(handle);
  forbid_if_capturing(*stream);
  check_legacy_use(*stream, true);
  forbid_during_capture();
  std::vector<Point> points;
  if (stream->is_legacy()) points = implicit_dependencies(*stream);
  points.insert(points.begin(), end_of(stream));
  return points;
}

void create_stream(CUstream* handle, unsigned flags) {
  require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags");
  CUstream& result = output(handle);
  result = driver().streams.add(make_stream(current_context(), flags == CU_STREAM_DEFAULT));
}

void destroy_stream(CUstream handle) {
  const std::shared_ptr<Stream> stream = driver().streams.at(handle);
  if (stream->capture) abandon_capture(*stream->capture);
  stream->destroyed = true;  // Its work still runs.
  stream->held = false;
  driver().streams.remove(handle);
  driver().stream_released.notify_all();
}

void synchronize_stream(CUstream handle) {
  ++driver().counts.synchronizations;
  const std::vector<Point> points = outstanding_work(handle);
  for (const Point& point : points) wait_until(point);
  check_usable(*points[0].stream->context);
}

/// Unfinished work is reported once and then done, so that a loop of queries ends.
CUresult query_stream(CUstream handle) {
  const std::vector<Point> points = outstanding_work(handle);
  check_usable(*points[0].stream->context);
  if (std::ranges::all_of(points, is_reached)) return CUDA_SUCCESS;
  for (const Point& point : points) run_until(point);
  return CUDA_ERROR_NOT_READY;
}

void get_stream_context(CUstream handle, CUcontext* context) {
  output(context) = find_stream(handle)->context->handle;
}

void get_stream_id(CUstream handle, unsigned long long* id) {
  const std::shared_ptr<Stream> stream = find_stream(handle);
  forbid_if_capturing(*stream);
  output(id) = stream->id;
}

#if CUDA_VERSION >= 12050
void get_stream_contexts(CUstream handle, CUcontext* context, CUgreenCtx* green) {
  if (context != nullptr) get_stream_context(handle, context);
  if (green != nullptr) *green = nullptr;
}
#endif

}  // namespace

std::shared_ptr<Stream> make_stream(Context& context, bool blocking) {
  std::erase_if(context.streams,
                [](const auto& other) { return other->destroyed && other->queue.empty(); });
  auto stream = std::make_shared<Stream>();
  stream->context = &context;
  stream->id = next_serial();
  stream->blocking = blocking;
  return context.streams.emplace_back(std::move(stream));
}

std::shared_ptr<Stream> find_stream(CUstream handle) {
  ThreadState& thread = this_thread();
  if (handle == nullptr)
    handle = thread.per_thread_default ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (handle == CU_STREAM_LEGACY) return current_context().streams[0];
  if (handle != CU_STREAM_PER_THREAD) return driver().streams.at(handle);
  Context& context = current_context();
  std::shared_ptr<Stream>& stream = context.thread_streams[thread_serial()];
  if (!stream) stream = make_stream(context, true);
  return stream;
}

std::shared_ptr<Stream> stream_for_work(CUstream handle) {
  current_context();
  std::shared_ptr<Stream> stream = find_stream(handle);
  check_usable(*stream->context);
  check_legacy_use(*stream, true);
  check_capture_is_valid(*stream);
  return stream;
}

void submit(const std::shared_ptr<Stream>& stream, Task task, std::vector<Point> after) {
  if (stream->capture) {
    std::vector<Task>& tasks = stream->capture->graph->tasks;
    stream->captured_tasks.insert(tasks.size());
    tasks.push_back(std::move(task));
    return;
  }
  for (Point& point : implicit_dependencies(*stream)) after.push_back(std::move(point));
  stream->queue.push_back({std::move(task), std::move(after)});
  stream->last_submission = next_serial();
  if (stream->queue.size() > kQueueLength) run_until({stream, stream->completed + 1});
}

Point end_of(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->completed + stream->queue.size()};
}

bool is_reached(const Point& point) { return point.stream->completed >= point.count; }

bool run_until(const Point& point) {
  Stream& stream = *point.stream;
  while (!is_reached(point)) {
    if (stream.held || !std::ranges::all_of(stream.queue.front().after, run_until)) return false;
    const Work work = std::move(stream.queue.front());
    stream.queue.pop_front();
    ++stream.completed;
    try {
      if (work.task && stream.context->fault == CUDA_SUCCESS) work.task();
    } catch (const Fault& fault) {
      raise_fault(*stream.context, fault);
    }
  }
  return true;
}

void wait_until(const Point& point) {
  const auto is_done = [&] { return run_until(point); };
  if (is_done() || driver().stream_released.wait_for(driver().mutex, kHoldLimit, is_done)) return;
  raise_fault(*point.stream->context,
              Fault(Fault::kTimeout, "the host waits for a held stream that nobody releases"));
}

void wait_for_streams(Context& context) {
  // The latest first: it is the one most likely to lack a dependency on the others.
  std::vector<std::shared_ptr<Stream>> streams = context.streams;
  std::ranges::sort(streams, std::greater{}, &Stream::last_submission);
  for (const auto& stream : streams) wait_until(end_of(stream));
}

STAND_IN_ENTRY(cuStreamCreate, , 2000, create_stream)
STAND_IN_ENTRY(cuStreamDestroy, _v2, 4000, destroy_stream)
STAND_IN_ENTRY(cuStreamSynchronize, , 2000, synchronize_stream)
STAND_IN_ENTRY(cuStreamQuery, , 2000, query_stream)
STAND_IN_ENTRY(cuStreamGetCtx, , 9020, get_stream_context)
STAND_IN_ENTRY(cuStreamGetId, , 12000, get_stream_id)
#if CUDA_VERSION >= 12050
STAND_IN_ENTRY(cuStreamGetCtx, _v2, 12050, get_stream_contexts)
#endif

}  // namespace rowjit::stand_in
