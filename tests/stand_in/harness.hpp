#pragma once

#include <cuda.h>

#include <string>
#include <vector>

#include "tests/support/catch.hpp"
#include "tests/support/stand_in/control.hpp"

namespace rowjit::test {

const stand_in::Control& control();
stand_in::Counts counts();
void configure(int stand_in::Config::* field, int value);

/// Throws with the diagnostic unless the call succeeded.
void must(CUresult result);
/// Checks for an error and for a part of its diagnostic, then clears it.
void expect_error(CUresult result, CUresult code, const std::string& part);

/// A fixture: the default configuration, and a new current context on device 0.
class Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  CUcontext context = nullptr;
};

// What these make belongs to the current context, and goes with it.
CUcontext push_new_context(int device);
CUstream make_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
CUevent make_event(unsigned flags = CU_EVENT_DEFAULT);
CUdeviceptr allocate(std::size_t bytes);

template <class T>
CUdeviceptr upload(const std::vector<T>& values) {
  const CUdeviceptr address = allocate(values.size() * sizeof(T));
  must(cuMemcpyHtoD(address, values.data(), values.size() * sizeof(T)));
  must(cuStreamSynchronize(nullptr));
  return address;
}

template <class T>
std::vector<T> download(CUdeviceptr address, std::size_t count) {
  std::vector<T> values(count);
  must(cuMemcpyDtoH(values.data(), address, count * sizeof(T)));
  return values;
}

/// The kernel named k of a module.
struct Kernel {
  explicit Kernel(const std::string& image);

  template <class... Arguments>
  CUresult launch(unsigned blocks, unsigned threads, Arguments... arguments) const {
    void* pointers[] = {&arguments..., nullptr};
    return launch_with(blocks, threads, pointers);
  }
  /// Also waits, and gives the kernel's fault.
  template <class... Arguments>
  CUresult run(unsigned blocks, unsigned threads, Arguments... arguments) const {
    must(launch(blocks, threads, arguments...));
    return cuCtxSynchronize();
  }
  CUresult launch_with(unsigned blocks, unsigned threads, void** arguments) const;
  /// That a multiprocessor has room for.
  int resident_blocks(int threads) const;

  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUstream stream = nullptr;
  unsigned shared_bytes = 0;
};

/// PTX for k(pointer), with the pointer in `base` and the thread's index in `thread`.
std::string ptx_kernel(const std::string& body, const std::string& directives = "");
/// k(int* y): y[thread] += 1.
std::string increment_ptx();

/// If not, the test is skipped visibly, or fails when CI is set.
bool has_nvrtc();
/// A cubin, or PTX if the options name a compute_ architecture.
std::string compile(const std::string& source, std::vector<std::string> options = {});

}  // namespace rowjit::test
