#include "runtime/cuda/scope.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <utility>

#include "base/format.hpp"

namespace rowjit::runtime::cuda {
namespace {

std::array<std::atomic<bool>, 256> used;

/// A stream that a thread has used. The handles may have gone to others since, but a stream's id is
/// never used again, and a stream never changes its context.
struct KnownStream {
  CUstream stream;
  int device_index;
  std::uint64_t id;
  CUcontext context;
  bool was_current;  ///< If not, pushing it is quicker than asking first.
  Residence* residence;
};
// PyTorch takes turns with 32 streams for each device.
thread_local constinit std::array<KnownStream, 64> known_streams = {};
thread_local constinit std::size_t streams_met = 0;

KnownStream* find_known(CUstream stream, int device_index) {
  const auto found = std::ranges::find_if(known_streams, [&](const KnownStream& known) {
    return known.stream == stream && known.device_index == device_index && known.context != nullptr;
  });
  return found == known_streams.end() ? nullptr : &*found;
}

CUcontext current_context() {
  CUcontext current = nullptr;
  driver().cuCtxGetCurrent(&current);
  return current;
}

/// Of the current context.
Residence& find_residence(CUdevice device) {
  unsigned long long id = 0;
  driver().cuCtxGetId(nullptr, &id);
  static std::mutex mutex;
  static auto* const residences = new std::map<unsigned long long, Residence>;
  const std::lock_guard lock(mutex);
  if (!residences->contains(id)) {
    const Properties properties = properties_of(device);
    (*residences)[id].properties = properties;
  }
  return residences->at(id);
}

bool current_context_is_on(CUdevice expected) {
  CUdevice device = 0;
  const CUresult result = driver().cuCtxGetDevice.pointer(&device);
  if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED) return false;
  driver().cuCtxGetDevice.check(result);
  return device == expected;
}

}  // namespace

CUdevice device_at(int index) {
  int count = 0;
  open_driver().cuDeviceGetCount(&count);
  if (index < 0 || index >= count) {
    throw Failure(ErrorCode::unsupported,
                  formatted("there is no GPU {}: the driver has {}", index, count));
  }
  CUdevice device = 0;
  driver().cuDeviceGet(&device, index);
  return device;
}

Properties properties_of(CUdevice device) {
  const auto get = [&](CUdevice_attribute attribute) {
    int value = 0;
    driver().cuDeviceGetAttribute(&value, attribute, device);
    return value;
  };
  return {10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
              get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          get(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) != 0,
          get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
}

std::vector<int> devices_used() {
  std::vector<int> indices;
  for (int index = 0; index < std::ssize(used); ++index) {
    if (used[index].load()) indices.push_back(index);
  }
  return indices;
}

bool Fence::passed() const {
  const CUresult result = driver().cuEventQuery.pointer(event);
  if (result == CUDA_ERROR_NOT_READY) return false;
  driver().cuEventQuery.check(result);
  return true;
}

// It delegates, so that the destructor also runs if `enter` throws.
Scope::Scope(std::optional<int> device_index, void* stream) : Scope() {
  stream_ = static_cast<CUstream>(stream);
  enter(device_index);
}

void Scope::enter(std::optional<int> device_index) {
  open_driver();
  if (device_index && recognize(*device_index)) return;

  CUcontext context = enter_context(device_index);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().cuStreamGetCaptureInfo(stream_, &status, nullptr, &graph_, nullptr, nullptr);
  read_stream(status);
  // A default stream is another one in each context.
  if (!device_index || capturing_ || (pushed_ && is_default_stream(stream_))) return;
  KnownStream* known = find_known(stream_, *device_index);
  if (known == nullptr) known = &known_streams[streams_met++ % known_streams.size()];
  *known = {stream_, *device_index, stream_id_, context, !pushed_, residence_};
}

bool Scope::recognize(int device_index) {
  const KnownStream* const known = find_known(stream_, device_index);
  if (known == nullptr || (known->was_current && current_context() != known->context)) return false;
  const auto& ask = driver().cuStreamGetCaptureInfo;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = ask.pointer(stream_, &status, nullptr, &graph_, nullptr, nullptr);
  if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT)
    return false;
  ask.check(result);
  read_stream(status);
  if (capturing_ || stream_id_ != known->id) return false;
  if (!known->was_current) push(known->context);
  residence_ = known->residence;
  return true;
}

CUcontext Scope::enter_context(std::optional<int> device_index) {
  const Driver& api = driver();
  if (device_index) {
    device_ = device_at(*device_index);
    if (*device_index < std::ssize(used) && !used[*device_index].load()) used[*device_index] = true;
  }
  CUcontext current = current_context(), context = current;
  if (!is_default_stream(stream_)) {
    api.cuStreamGetCtx(stream_, &context);
    if (context != current) push(context);
    if (!device_index) {
      api.cuCtxGetDevice(&device_);
    } else if (!current_context_is_on(device_)) {
      throw Failure(ErrorCode::invalid_argument,
                    "expected a stream of that device, got one of another");
    }
  } else if (current == nullptr || !current_context_is_on(device_)) {
    relax();
    api.cuDevicePrimaryCtxRetain(&context, device_);
    retained_ = true;
    push(context);
  }
  residence_ = &find_residence(device_);
  if (retained_) {
    // One reference stays, or the context would be destroyed under our launches.
    const std::lock_guard lock(residence_->mutex);
    retained_ = std::exchange(residence_->retains_primary, true);
  }
  return context;
}

void Scope::read_stream(CUstreamCaptureStatus status) {
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    driver().cuStreamGetCaptureInfo.check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  capturing_ = status != CU_STREAM_CAPTURE_STATUS_NONE;
  unsigned long long id = 0;
  if (!capturing_) driver().cuStreamGetId(stream_, &id);
  stream_id_ = id;
}

void Scope::relax() const {
  if (relaxed_) return;
  driver().cuThreadExchangeStreamCaptureMode(&other_mode_);
  relaxed_ = true;
}

void Scope::push(CUcontext context) {
  driver().cuCtxPushCurrent(context);
  pushed_ = true;
}

void Scope::place(Fence& fence) const {
  if (fence.event == nullptr) driver().cuEventCreate(&fence.event, CU_EVENT_DISABLE_TIMING);
  driver().cuEventRecord(fence.event, stream_);
  fence.stream_id = stream_id_;
}

// What fails here is tried once more by the destructor.
void Scope::leave() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
  pushed_ = false;
  if (retained_) driver().cuDevicePrimaryCtxRelease(device_);
  retained_ = false;
  if (relaxed_) driver().cuThreadExchangeStreamCaptureMode(&other_mode_);
  relaxed_ = false;
}

Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent.or_warn(&popped);
  if (retained_) driver().cuDevicePrimaryCtxRelease.or_warn(device_);
  if (relaxed_) driver().cuThreadExchangeStreamCaptureMode.or_warn(&other_mode_);
}

}  // namespace rowjit::runtime::cuda
