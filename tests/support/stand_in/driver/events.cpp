// Events. Their times are those at which the simulation reached them, and say nothing of a GPU.
#include "tests/support/stand_in/driver/entry.hpp"

namespace rowjit::stand_in {
namespace {

void create_event(CUevent* handle, unsigned flags) {
  require((flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0, "unknown flags");
  CUevent& result = output(handle);
  auto event = std::make_shared<Event>();
  event->context = &current_context();
  event->timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
  result = driver().events.add(std::move(event));
}

void destroy_event(CUevent handle) {
  driver().events.at(handle);
  driver().events.remove(handle);
}

void record_event(CUevent handle, CUstream stream_handle) {
  const std::shared_ptr<Stream> stream = stream_for_work(stream_handle);
  Event& event = *driver().events.at(handle);
  require(event.context == stream->context, "the event and the stream are of different contexts",
          CUDA_ERROR_INVALID_HANDLE);
  event.captured = stream->capture != nullptr;
  event.capture = stream->capture;
  event.captured_tasks = stream->captured_tasks;
  if (event.captured) return;
  event.time = std::make_shared<Event::Time>();
  submit(stream, [time = event.time] { *time = std::chrono::steady_clock::now(); });
  event.point = end_of(stream);
}

/// A copy, as another thread may record it again during a wait.
Event event_to_inspect(CUevent handle) {
  Event event = *driver().events.at(handle);
  if (const std::shared_ptr<Capture> capture = event.capture.lock()) capture->invalidated = true;
  require(!event.captured, "the event was last recorded during capture", CUDA_ERROR_CAPTURED_EVENT);
  forbid_during_capture();
  check_usable(*event.context);
  return event;
}

/// Unfinished work is reported once and then done, so that a loop of queries ends.
CUresult query_event(CUevent handle) {
  const Event event = event_to_inspect(handle);
  if (!event.point.stream || is_reached(event.point)) return CUDA_SUCCESS;
  run_until(event.point);
  return CUDA_ERROR_NOT_READY;
}

void synchronize_event(CUevent handle) {
  ++driver().counts.synchronizations;
  const Event event = event_to_inspect(handle);
  if (event.point.stream) wait_until(event.point);
  check_usable(*event.context);
}

CUresult get_elapsed_time(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  const Event start = event_to_inspect(start_handle);
  const Event end = event_to_inspect(end_handle);
  require(start.timed && end.timed && start.time && end.time && start.context == end.context,
          "both events must be timed, recorded and of one context", CUDA_ERROR_INVALID_HANDLE);
  if (!is_reached(start.point) || !is_reached(end.point)) return CUDA_ERROR_NOT_READY;
  output(milliseconds) = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  return CUDA_SUCCESS;
}

void wait_for_captured(const std::shared_ptr<Stream>& stream, const Event& event) {
  const std::shared_ptr<Capture> capture = event.capture.lock();
  require(capture != nullptr, "the capture of the event has ended", CUDA_ERROR_CAPTURED_EVENT);
  if (stream->is_legacy() || (stream->capture && stream->capture != capture)) {
    capture->invalidated = true;
    refuse(stream->capture ? CUDA_ERROR_STREAM_CAPTURE_MERGE : CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
           "the stream cannot join the capture of the event");
  }
  if (!stream->capture) capture->streams.push_back(stream);
  stream->capture = capture;
  stream->captured_tasks.insert(event.captured_tasks.begin(), event.captured_tasks.end());
}

void wait_for_event(CUstream stream_handle, CUevent handle, unsigned flags) {
  require(flags == 0, "external events are not simulated", CUDA_ERROR_NOT_SUPPORTED);
  const std::shared_ptr<Stream> stream = stream_for_work(stream_handle);
  const Event& event = *driver().events.at(handle);
  if (event.captured) return wait_for_captured(stream, event);
  if (!event.point.stream) return;
  if (stream->capture) {
    stream->capture->invalidated = true;
    refuse(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the event was recorded outside the capture");
  }
  submit(stream, nullptr, {event.point});
}

#if CUDA_VERSION >= 12080
CUresult get_elapsed_time_v2(float* milliseconds, CUevent start, CUevent end) {
  return get_elapsed_time(milliseconds, start, end);
}
#endif

}  // namespace

STAND_IN_ENTRY(cuEventCreate, , 2000, create_event)
STAND_IN_ENTRY(cuEventDestroy, _v2, 4000, destroy_event)
STAND_IN_ENTRY(cuEventRecord, , 2000, record_event)
STAND_IN_ENTRY(cuEventQuery, , 2000, query_event)
STAND_IN_ENTRY(cuEventSynchronize, , 2000, synchronize_event)
STAND_IN_ENTRY(cuEventElapsedTime, , 2000, get_elapsed_time)
STAND_IN_ENTRY(cuStreamWaitEvent, , 3020, wait_for_event)
#if CUDA_VERSION >= 12080
STAND_IN_ENTRY(cuEventElapsedTime, _v2, 12080, get_elapsed_time_v2)
#endif

}  // namespace rowjit::stand_in
