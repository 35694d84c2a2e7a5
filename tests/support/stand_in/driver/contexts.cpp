// Devices and contexts.
#include <cstdio>

#include "tests/support/stand_in/driver/entry.hpp"

namespace rowjit::stand_in {
namespace {

void get_device_count(int* count) { output(count) = driver().config.devices; }

void get_device(CUdevice* device, int ordinal) {
  check_device(ordinal);
  output(device) = ordinal;
}

void get_device_name(char* name, int length, CUdevice device) {
  check_device(device);
  require(name != nullptr && length > 0, "no room for the name");
  std::snprintf(name, length, "Simulated sm_%d (stand-in)", driver().config.arch);
}

void get_total_memory(std::size_t* bytes, CUdevice device) {
  check_device(device);
  output(bytes) = static_cast<std::size_t>(driver().config.memory_mib) << 20;
}

void get_device_attribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  check_device(device);
  const Config& config = driver().config;
  const DeviceLimits limits = device_limits();
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, config.arch / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, config.arch % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, config.multiprocessors},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, config.memory_pools},
      {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0},
      {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 0},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, kLanes},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, limits.threads},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, limits.blocks},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, kMultiprocessorRegisters},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, kDefaultSharedBytes},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
       limits.shared_bytes - limits.reserved_shared_bytes},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, limits.shared_bytes},
      {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, limits.reserved_shared_bytes},
  };
  const auto found = values.find(attribute);
  require(found != values.end(), "the attribute is not simulated", CUDA_ERROR_NOT_SUPPORTED);
  output(value) = found->second;
}

Context& make_context(CUdevice device) {
  const auto context = std::make_shared<Context>();
  context->handle = driver().contexts.add(context);
  context->device = device;
  return *driver().all_contexts.emplace_back(context.get());
}

void bring_to_life(Context& context) {
  context.alive = true;
  context.id = next_serial();
  context.fault = CUDA_SUCCESS;
  make_stream(context, true);
}

void destroy(Context& context) {
  if (!context.alive) return;
  for (const auto& stream : context.streams) {
    stream->held = false;
    if (stream->capture) abandon_capture(*stream->capture);
  }
  wait_for_streams(context);
  const auto owned = [&](const auto& object) { return object.context == &context; };
  driver().streams.remove_if(owned);
  driver().events.remove_if(owned);
  driver().modules.remove_if(owned);
  driver().functions.remove_if(owned);
  driver().executables.remove_if(owned);
  release_buffers(context);
  context.streams.clear();
  context.thread_streams.clear();
  context.alive = false;
}

Context& find_context(CUcontext handle) {
  return *driver().contexts.at(handle, CUDA_ERROR_INVALID_CONTEXT);
}

CUcontext current_handle() {
  const ThreadState& thread = this_thread();
  return thread.depth == 0 ? nullptr : thread.contexts[thread.depth - 1];
}

/// Null stands for the current one. It may have faulted.
Context& living_context(CUcontext handle) {
  if (handle == nullptr) handle = current_handle();
  require(handle != nullptr, "no context is current on this thread", CUDA_ERROR_INVALID_CONTEXT);
  Context& context = find_context(handle);
  require(context.alive, "the context has been destroyed", CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

Context& primary_context(CUdevice device) {
  check_device(device);
  Context*& context = driver().primary_contexts[device];
  if (context == nullptr) context = &make_context(device);
  context->primary = true;
  return *context;
}

void retain_primary(CUcontext* handle, CUdevice device) {
  Context& context = primary_context(device);
  output(handle) = context.handle;
  ++context.references;
  if (!context.alive) bring_to_life(context);
}

void release_primary(CUdevice device) {
  Context& context = primary_context(device);
  require(context.references > 0, "the context is not retained", CUDA_ERROR_INVALID_CONTEXT);
  if (--context.references == 0) destroy(context);
}

void reset_primary(CUdevice device) { destroy(primary_context(device)); }

void get_primary_state(CUdevice device, unsigned* flags, int* active) {
  output(active) = primary_context(device).alive ? 1 : 0;
  output(flags) = 0;
}

void push_context(CUcontext handle) {
  const Context& context = find_context(handle);
  require(context.alive || context.primary, "the context has been destroyed",
          CUDA_ERROR_CONTEXT_IS_DESTROYED);
  ThreadState& thread = this_thread();
  require(thread.depth < thread.contexts.size(), "contexts are pushed and never popped",
          CUDA_ERROR_OUT_OF_MEMORY);
  thread.contexts[thread.depth++] = handle;
}

void pop_context(CUcontext* handle) {
  require(this_thread().depth > 0, "no context is current on this thread",
          CUDA_ERROR_INVALID_CONTEXT);
  if (handle != nullptr) *handle = current_handle();
  --this_thread().depth;
}

void set_context(CUcontext handle) {
  ThreadState& thread = this_thread();
  const bool replaces = thread.depth > 0;
  if (handle != nullptr) push_context(handle);
  if (!replaces) return;
  --thread.depth;
  if (handle != nullptr) thread.contexts[thread.depth - 1] = handle;
}

void get_context(CUcontext* handle) { output(handle) = current_handle(); }

void create_context(CUcontext* handle, unsigned /*flags*/, CUdevice device) {
  check_device(device);
  CUcontext& result = output(handle);
  Context& context = make_context(device);
  bring_to_life(context);
  push_context(result = context.handle);
}

void create_context_with_affinity(CUcontext* handle, CUexecAffinityParam* /*affinities*/, int count,
                                  unsigned flags, CUdevice device) {
  require(count == 0, "affinity is not simulated", CUDA_ERROR_NOT_SUPPORTED);
  create_context(handle, flags, device);
}

void destroy_context(CUcontext handle) {
  Context& context = find_context(handle);
  require(context.alive && !context.primary, "the context is primary or already destroyed",
          CUDA_ERROR_INVALID_CONTEXT);
  destroy(context);
  if (current_handle() == handle) --this_thread().depth;
}

void get_context_id(CUcontext handle, unsigned long long* id) {
  output(id) = living_context(handle).id;
}

void get_device_of(CUdevice* device, CUcontext handle) {
  output(device) = living_context(handle).device;
}
void get_current_device(CUdevice* device) { get_device_of(device, nullptr); }

void synchronize_context(CUcontext handle) {
  Context& context = living_context(handle);
  ++driver().counts.synchronizations;
  for (const auto& stream : context.streams) forbid_if_capturing(*stream);
  forbid_during_capture();
  wait_for_streams(context);
  check_usable(context);
}
void synchronize_current() { synchronize_context(nullptr); }

#if CUDA_VERSION >= 12050
void create_context_with_parameters(CUcontext* handle, CUctxCreateParams* parameters,
                                    unsigned flags, CUdevice device) {
  create_context_with_affinity(handle, nullptr,
                               parameters == nullptr ? 0 : parameters->numExecAffinityParams, flags,
                               device);
}
#endif

}  // namespace

void check_device(CUdevice device) {
  require(device >= 0 && device < driver().config.devices, "there is no such device",
          CUDA_ERROR_INVALID_DEVICE);
}

void check_usable(const Context& context) {
  require(context.alive, "the context has been destroyed", CUDA_ERROR_CONTEXT_IS_DESTROYED);
  require(context.fault == CUDA_SUCCESS, "the context has faulted", context.fault);
}

Context& current_context() {
  Context& context = living_context(nullptr);
  check_usable(context);
  return context;
}

/// From the table of compute capabilities in the CUDA programming guide.
DeviceLimits device_limits() {
  constexpr int kKib = 1024;
  const int arch = driver().config.arch;
  if (arch < 75) return {2048, 32, 96 * kKib, 0};
  if (arch == 75) return {1024, 16, 64 * kKib, 0};
  if (arch == 80) return {2048, 32, 164 * kKib, kKib};
  if (arch < 89) return {1536, 16, (arch == 87 ? 164 : 100) * kKib, kKib};
  if (arch == 89 || arch >= 120) return {1536, 24, 100 * kKib, kKib};
  return {2048, 32, 228 * kKib, kKib};
}

STAND_IN_ENTRY(cuDeviceGetCount, , 2000, get_device_count)
STAND_IN_ENTRY(cuDeviceGet, , 2000, get_device)
STAND_IN_ENTRY(cuDeviceGetName, , 2000, get_device_name)
STAND_IN_ENTRY(cuDeviceTotalMem, _v2, 3020, get_total_memory)
STAND_IN_ENTRY(cuDeviceGetAttribute, , 2000, get_device_attribute)
STAND_IN_ENTRY(cuDevicePrimaryCtxRetain, , 7000, retain_primary)
STAND_IN_ENTRY(cuDevicePrimaryCtxRelease, _v2, 11000, release_primary)
STAND_IN_ENTRY(cuDevicePrimaryCtxReset, _v2, 11000, reset_primary)
STAND_IN_ENTRY(cuDevicePrimaryCtxGetState, , 7000, get_primary_state)
STAND_IN_ENTRY(cuCtxCreate, _v2, 3020, create_context)
STAND_IN_ENTRY(cuCtxCreate, _v3, 11040, create_context_with_affinity)
STAND_IN_ENTRY(cuCtxDestroy, _v2, 4000, destroy_context)
STAND_IN_ENTRY(cuCtxPushCurrent, _v2, 4000, push_context)
STAND_IN_ENTRY(cuCtxPopCurrent, _v2, 4000, pop_context)
STAND_IN_ENTRY(cuCtxSetCurrent, , 4000, set_context)
STAND_IN_ENTRY(cuCtxGetCurrent, , 4000, get_context)
STAND_IN_ENTRY(cuCtxGetId, , 12000, get_context_id)
STAND_IN_ENTRY(cuCtxGetDevice, , 2000, get_current_device)
STAND_IN_ENTRY(cuCtxSynchronize, , 2000, synchronize_current)
#if CUDA_VERSION >= 12050
STAND_IN_ENTRY(cuCtxCreate, _v4, 12050, create_context_with_parameters)
#endif
#if CUDA_VERSION >= 13000
STAND_IN_ENTRY(cuCtxGetDevice, _v2, 13000, get_device_of)
STAND_IN_ENTRY(cuCtxSynchronize, _v2, 13000, synchronize_context)
#endif

}  // namespace rowjit::stand_in
