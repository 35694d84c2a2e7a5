// Finds the CUDA context and the stream of a call, and leaves the thread's state as it was.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/cuda/driver.hpp"

namespace rowjit::runtime::cuda {

struct Properties {
  int arch = 0;
  int multiprocessors = 0;
  bool reads_host_memory = false;
  int shared_bytes = 0;  ///< The most that a block may ask for.
};

/// Throws a Failure if there is no such GPU.
CUdevice device_at(int index);
Properties properties_of(CUdevice device);

/// The indices of those that a Scope has been made for.
std::vector<int> devices_used();

inline bool is_default_stream(const void* stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

/// Marks a place in a stream.
struct Fence {
  CUevent event = nullptr;
  std::uint64_t stream_id = 0;

  [[nodiscard]] bool passed() const;
};

struct Module {
  CUmodule handle = nullptr;
  std::vector<std::vector<CUfunction>> functions;  ///< By stage and kernel.
  CUfunction add_terms = nullptr;
  std::mutex mutex;

  /// Its launches on one stream.
  struct Use {
    Fence fence;
    bool fenced = true;  ///< None of them comes after the fence.
  };
  std::vector<Use> uses;
  bool untracked = false;  ///< `uses` lacks a stream.
};

struct Buffer {
  CUdeviceptr start = 0;
  std::int64_t bytes = 0;
  Fence fence;
};

/// What we have in one CUDA context. It is never destroyed: nothing tells us that the context is,
/// and the driver then frees the handles. A new context has a new id, even at the same address.
struct Residence {
  Properties properties;
  std::mutex mutex;
  bool retains_primary = false;
  /// Moved between these by `splice`, which cannot fail. Those retired have no more holders.
  std::list<Module> modules, retired;
  std::list<Buffer> idle_buffers;
  std::atomic<void*> faults = nullptr;  ///< See faults.hpp. Every call reads it, without the mutex.
  CUdeviceptr faults_on_device = 0;
};

/// The stream's context, or else the current one if it is on that device, or else the primary one.
/// For a stream that the thread has used before, it makes three calls of the driver, or four if the
/// context is not current.
class Scope {
 public:
  /// Only a stream that is not a default one tells its device.
  Scope(std::optional<int> device_index, void* stream);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  /// What the destructor does, but with failures thrown.
  void leave();

  /// Call it before loading, allocating, waiting or querying an event. Otherwise a capture on any
  /// thread would forbid those.
  void relax() const;

  [[nodiscard]] Residence& residence() const { return *residence_; }
  [[nodiscard]] const Properties& properties() const { return residence_->properties; }
  [[nodiscard]] CUstream stream() const { return stream_; }
  /// The graph that the stream is captured into, or null.
  [[nodiscard]] CUgraph graph() const { return graph_; }
  [[nodiscard]] bool capturing() const { return capturing_; }
  /// Not while capturing.
  [[nodiscard]] std::uint64_t stream_id() const { return stream_id_; }
  /// Likewise. Moves the fence to the end of the stream.
  void place(Fence& fence) const;

 private:
  Scope() = default;
  void enter(std::optional<int> device_index);
  /// The short way in, for a stream that this thread has used lately.
  bool recognize(int device_index);
  CUcontext enter_context(std::optional<int> device_index);
  void read_stream(CUstreamCaptureStatus status);
  void push(CUcontext context);

  CUstream stream_ = nullptr;
  Residence* residence_ = nullptr;
  CUgraph graph_ = nullptr;
  std::uint64_t stream_id_ = 0;
  mutable CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  mutable bool relaxed_ = false;
  CUdevice device_ = 0;
  bool capturing_ = false, pushed_ = false, retained_ = false;
};

}  // namespace rowjit::runtime::cuda
