// The objects of the driver. One mutex guards them all, and is held while a kernel runs.
#pragma once

#include <cuda.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "tests/support/stand_in/machine/machine.hpp"
#include "tests/support/stand_in/text.hpp"

namespace rowjit::stand_in {

/// Ends a call with an error.
struct Refusal : std::runtime_error {
  Refusal(CUresult result, const std::string& text) : runtime_error(text), code(result) {}
  CUresult code;
};

[[noreturn]] void refuse(CUresult code, const std::string& text);
inline void require(bool condition, const char* text, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) refuse(code, text);
}

template <class T>
T& output(T* pointer) {
  require(pointer != nullptr, "a null pointer for a result");
  return *pointer;
}

/// Unique among all handles and ids, and never reused.
uint64_t next_serial();

template <class Handle, class Object>
class Handles {
 public:
  Handle add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(next_serial() << 4);
    objects_[handle] = std::move(object);
    return handle;
  }
  std::shared_ptr<Object> find(Handle handle) const {
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second;
  }
  std::shared_ptr<Object> at(Handle handle, CUresult code = CUDA_ERROR_INVALID_HANDLE) const {
    std::shared_ptr<Object> object = find(handle);
    require(object != nullptr, "the handle is invalid, or its object has been destroyed", code);
    return object;
  }
  void remove(Handle handle) { objects_.erase(handle); }
  template <class Test>
  void remove_if(Test test) {
    std::erase_if(objects_, [&](const auto& entry) { return test(*entry.second); });
  }
  int64_t size() const { return static_cast<int64_t>(objects_.size()); }

 private:
  std::unordered_map<Handle, std::shared_ptr<Object>> objects_;
};

struct Stream;

struct Context {
  CUcontext handle = nullptr;
  uint64_t id = 0;
  int device = 0;
  bool primary = false;
  bool alive = false;
  int references = 0;  ///< Of a primary one, which keeps its handle from one life to the next.
  CUresult fault = CUDA_SUCCESS;
  std::vector<std::shared_ptr<Stream>> streams;  ///< The legacy default stream first.
  std::map<uint64_t, std::shared_ptr<Stream>> thread_streams;
};

/// It may throw Fault. A graph runs it any number of times.
using Task = std::function<void()>;

/// The moment at which a stream has done `count` pieces of work.
struct Point {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;
};

struct Work {
  Task task;
  std::vector<Point> after;
};

/// Its destructor queues the user's.
struct UserObject {
  UserObject(CUhostFn function, void* argument) : destroy(function), pointer(argument) {}
  UserObject(const UserObject&) = delete;
  UserObject& operator=(const UserObject&) = delete;
  ~UserObject();

  CUhostFn destroy;
  void* pointer;
  uint64_t user_references = 0;
};

struct Graph {
  std::vector<Task> tasks;  ///< In the order of capture, which respects every dependency.
  std::vector<std::shared_ptr<UserObject>> user_objects;
  Context* context = nullptr;
  bool capturing = false;
  bool has_memory_nodes = false;
  std::weak_ptr<Graph> instance;
};

struct Capture {
  uint64_t id = 0;
  uint64_t thread = 0;
  CUstreamCaptureMode mode{};
  CUgraph handle = nullptr;
  std::shared_ptr<Graph> graph;
  std::vector<std::shared_ptr<Stream>> streams;  ///< The one that began it first.
  bool invalidated = false;
};

struct Stream {
  Context* context = nullptr;
  uint64_t id = 0;
  bool blocking = true;  ///< It synchronizes with the legacy default stream.
  bool held = false;
  bool destroyed = false;
  std::deque<Work> queue;
  uint64_t completed = 0;
  uint64_t last_submission = 0;
  std::shared_ptr<Capture> capture;
  std::set<std::size_t> captured_tasks;  ///< Those of the graph that its next one comes after.

  bool is_legacy() const { return context->streams[0].get() == this; }
};

struct Event {
  using Time = std::chrono::steady_clock::time_point;

  Context* context = nullptr;
  bool timed = true;
  Point point;  ///< No stream until it is recorded.
  std::shared_ptr<Time> time;
  bool captured = false;
  std::weak_ptr<Capture> capture;
  std::set<std::size_t> captured_tasks;
};

struct Module {
  Context* context = nullptr;
  Program program;
  std::shared_ptr<const std::string> cubin;
  std::map<std::string, int> registers;  ///< For each thread of each kernel; only of a cubin.
  std::map<std::string, CUfunction> functions;
};

struct Function {
  std::weak_ptr<Module> module;
  const Kernel* kernel = nullptr;
  Context* context = nullptr;
  int registers = 0;  ///< 0: unknown.
  uint32_t max_dynamic_shared_bytes = 0;
};

struct Buffer {
  std::shared_ptr<Allocation> allocation;
  Context* context = nullptr;  ///< Null if it is stream-ordered, and so belongs to the device.
  bool in_graph = false;
  bool release_queued = false;
  bool on_host = false;
  bool mapped = false;  ///< Of one on the host.
};

struct Failure {
  std::string name;  ///< Empty: any.
  int nth;           ///< 0: every call.
  CUresult code;
  int64_t calls = 0;
  bool happened = false;
};

struct Driver {
  std::mutex mutex;
  std::condition_variable_any stream_released;
  Config config;
  Counts counts;
  std::vector<Failure> failures;
  std::string diagnostic;
  bool diagnostic_is_of_fault = false;
  bool initialized = false;
  bool forked = false;
  uint64_t serial = 0x10000;

  Machine machine;
  std::vector<LaunchProfile>* recorded_launches = nullptr;
  Handles<CUcontext, Context> contexts;  ///< Destroyed ones stay, so pointers to them stay valid.
  std::vector<Context*> all_contexts;
  std::map<int, Context*> primary_contexts;
  Handles<CUstream, Stream> streams;
  Handles<CUevent, Event> events;
  Handles<CUmodule, Module> modules;
  Handles<CUfunction, Function> functions;
  Handles<CUgraph, Graph> graphs;
  Handles<CUgraphExec, Graph> executables;
  Handles<CUuserObject, UserObject> user_objects;
  std::map<CUdeviceptr, Buffer> buffers;
  std::vector<std::shared_ptr<Capture>> captures;
  std::vector<std::pair<CUhostFn, void*>> due_destructors;
  int64_t live_user_objects = 0;
};

/// Never destroyed, as its users' destructors may call it at exit.
Driver& driver();

/// Trivial for the same reason.
struct ThreadState {
  std::array<CUcontext, 64> contexts;
  std::size_t depth;
  uint64_t serial;
  CUstreamCaptureMode capture_mode;
  bool per_thread_default;  ///< For the call in progress.
  bool in_callback;
};
ThreadState& this_thread();
uint64_t thread_serial();

void note_diagnostic(const std::string& text, bool is_fault);

// Contexts.
void check_device(CUdevice device);
/// These refuse one that is destroyed or has faulted.
void check_usable(const Context& context);
Context& current_context();

struct DeviceLimits {
  int threads;  ///< On a multiprocessor.
  int blocks;
  int shared_bytes;
  int reserved_shared_bytes;  ///< For each block.
};
DeviceLimits device_limits();
constexpr uint32_t kDefaultSharedBytes = 48 * 1024;
constexpr int kMultiprocessorRegisters = 65536;

// Streams.
std::shared_ptr<Stream> make_stream(Context& context, bool blocking);
std::shared_ptr<Stream> find_stream(CUstream handle);
/// The same for a call that adds work, which also needs a current context.
std::shared_ptr<Stream> stream_for_work(CUstream handle);
/// Queues or captures.
void submit(const std::shared_ptr<Stream>& stream, Task task, std::vector<Point> after = {});
Point end_of(const std::shared_ptr<Stream>& stream);
bool is_reached(const Point& point);
/// Runs what it can. False if a held stream is in the way.
bool run_until(const Point& point);
void wait_until(const Point& point);
void wait_for_streams(Context& context);

// Capture. Those that refuse also invalidate the capture at fault.
void check_capture_is_valid(const Stream& stream);
void forbid_if_capturing(const Stream& stream);
/// For what the reference calls potentially unsafe, which depends on the modes of capture.
void forbid_during_capture();
/// The legacy stream may not be used while a stream that it synchronizes with is capturing.
void check_legacy_use(const Stream& stream, bool invalidate);
void abandon_capture(Capture& capture);

void release_buffers(const Context& context);

}  // namespace rowjit::stand_in
