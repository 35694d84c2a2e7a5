// How a test steers and observes the stand-in for libcuda.so.1. Header only: the functions are
// reached through the one symbol `stand_in_control`, so nothing links to the library.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <vector>

namespace rowjit::stand_in {

/// Each field starts as the environment variable beside it says, if that is set.
struct Config {
  int devices = 2;             ///< STAND_IN_DEVICES. With 0, cuInit finds no device.
  int arch = 90;               ///< STAND_IN_ARCH. 90 for sm_90.
  int driver_version = 13000;  ///< STAND_IN_DRIVER_VERSION. It bounds the PTX version too.
  int multiprocessors = 8;     ///< STAND_IN_MULTIPROCESSORS
  int memory_mib = 80 * 1024;  ///< STAND_IN_MEMORY_MIB. Of each device.
  int memory_pools = 1;        ///< STAND_IN_MEMORY_POOLS
  /// STAND_IN_REFUSE_NEWER_CUBINS. Refuse one from a newer major toolkit than the driver.
  int refuse_newer_cubins = 1;
  /// STAND_IN_REVERSE. Run blocks and warps in falling order. Blocks start in the middle either
  /// way.
  int reverse = 0;
  /// STAND_IN_RESIDENT_BLOCKS. So many blocks of a grid take turns, and the next starts only when
  /// one of them has ended.
  int resident_blocks = 1;
  /// STAND_IN_VERBOSE. Also print the diagnostic of each fault and refused module to stderr.
  int verbose = 1;
};

/// Accesses of kernels to global memory. Copies and memsets are not counted. A sector is 32 bytes,
/// and counts once for each instruction of a warp that touches it. An atomic is a load and a store.
struct Traffic {
  std::uint64_t load_bytes = 0;
  std::uint64_t store_bytes = 0;
  std::uint64_t load_sectors = 0;
  std::uint64_t store_sectors = 0;

  Traffic& operator+=(const Traffic& other) {
    load_bytes += other.load_bytes;
    store_bytes += other.store_bytes;
    load_sectors += other.load_sectors;
    store_sectors += other.store_sectors;
    return *this;
  }
};

/// Since the library was loaded, over all threads and devices. Compare two readings.
struct Counts {
  std::int64_t calls = 0;        ///< Of any driver function.
  std::int64_t allocations = 0;  ///< cuMemAlloc, cuMemAllocAsync and cuMemHostAlloc.
  /// Calls that may block the host: cu*Synchronize, cuMemFree, and copies that involve the host.
  std::int64_t synchronizations = 0;
  std::int64_t launches = 0;  ///< Queued or captured. Replays of a graph are not counted.
  std::int64_t module_loads = 0;
  std::int64_t module_unloads = 0;
  std::int64_t faults = 0;
  std::int64_t warp_instructions = 0;
  std::int64_t live_modules = 0;
  std::int64_t live_events = 0;
  std::int64_t live_streams = 0;  ///< Without the default ones.
  std::int64_t live_user_objects = 0;
  std::int64_t live_allocations = 0;
  std::int64_t live_bytes = 0;
};

struct LaunchProfile;

/// Every function is thread-safe, and none needs cuInit or a context.
struct Control {
  /// Why a call last failed or a kernel faulted, in any thread; "" if none has. A fault's text is
  /// kept until it is cleared. Valid until this thread's next call of this function.
  const char* (*diagnostic)();
  /// Makes faulted contexts usable again, which no GPU can, and forgets the diagnostic.
  void (*clear_fault)();

  void (*get_config)(Config* config);
  /// Takes effect at once. Contexts, modules and memory stay as they are.
  void (*set_config)(const Config* config);

  /// Makes the `nth` call from now (1: the next; 0: every one) of the function `name` return the
  /// CUresult `code` and do nothing. The name is as cuGetProcAddress takes it, such as
  /// "cuMemAlloc"; null stands for any function but cuGetProcAddress and cuGetError*.
  /// STAND_IN_FAIL=name:nth:code does the same, with * for any.
  void (*fail_call)(const char* name, int nth, int code);
  /// Drops the failures asked for, and gives how many of them had not happened yet.
  int (*clear_failures)();

  void (*get_counts)(Counts* counts);
  /// How often the function `name` has been called since the library was loaded.
  std::int64_t (*count_calls)(const char* name);

  /// Zeroes the traffic, and from now on counts only accesses that start within `bytes` of
  /// `address`; with 0 bytes, all. Streams are lazy, so synchronize first.
  void (*watch_traffic)(std::uint64_t address, std::uint64_t bytes);
  /// What the kernels that have run since then have moved. Synchronize first.
  void (*get_traffic)(Traffic* traffic);
  /// From now on each kernel that runs adds what it did to `launches`; with null, none does.
  void (*record_launches)(std::vector<LaunchProfile>* launches);

  /// Work is queued until something waits for it or asks after it. On a held stream it stays in
  /// flight even then: queries give CUDA_ERROR_NOT_READY, and a wait blocks until another thread
  /// releases the stream, or ends as a fault after 30 seconds. Null is the legacy default stream of
  /// the current context.
  void (*hold_stream)(void* stream);
  void (*release_stream)(void* stream);
};

/// Null unless the libcuda.so.1 that this process has already loaded is the stand-in.
inline const Control* find_control() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  const auto get = reinterpret_cast<const Control* (*)()>(dlsym(library, "stand_in_control"));
  dlclose(library);
  return get == nullptr ? nullptr : get();
}

/// Loads the stand-in from `path`, after which every dlopen of "libcuda.so.1" finds it. Null if
/// that fails. A subprocess needs its folder in LD_LIBRARY_PATH instead.
inline const Control* load(const char* path) {
  return dlopen(path, RTLD_NOW) == nullptr ? nullptr : find_control();
}

}  // namespace rowjit::stand_in
