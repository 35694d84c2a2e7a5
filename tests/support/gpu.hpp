// The GPU that all tests of a process use: a real one if there is one, and otherwise the stand-in.
// To use the stand-in on a machine with a GPU, set CUDA_VISIBLE_DEVICES to nothing.
#pragma once

#include <cstdint>
#include <rowjit/tensor.hpp>

#include "tests/support/cases.hpp"

namespace rowjit::test {

/// Whether this build has the CUDA back end and finds NVRTC. If not, this fails the test where the
/// variable CI is set, and elsewhere warns once of what is skipped. For the main thread.
bool nvrtc_available();
/// The same, and then loads a driver.
bool gpu_available();

/// Only on the stand-in.
stand_in::Counts stand_in_counts();

/// Whether so much can be allocated on the current device. If not, this warns that a test is
/// skipped. The stand-in must have room.
bool gpu_has_room(std::int64_t bytes);

/// Sets the current device.
class ScopedDevice {
 public:
  explicit ScopedDevice(Device device);
  ScopedDevice(const ScopedDevice&) = delete;
  ScopedDevice& operator=(const ScopedDevice&) = delete;
  /// Fails the test if the stand-in has a diagnostic left.
  ~ScopedDevice();

 private:
  Device saved_;
};

}  // namespace rowjit::test
