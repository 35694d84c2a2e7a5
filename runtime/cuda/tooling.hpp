// What the command, the Python package and the benchmark need of a GPU: its name, memory and clock.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace rowjit::runtime {

struct GpuSummary {
  std::string name;
  int arch = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;
};

/// By device index. If there is none, this throws an Error that says what is missing.
std::vector<GpuSummary> list_gpus();

/// Memory in a device's primary context. It is freed with the last reference.
std::shared_ptr<void> gpu_allocate(int device, std::size_t bytes);
/// These wait for the work on the device's default stream, and report its faults.
void gpu_upload(int device, void* to, const void* from, std::size_t bytes);
void gpu_download(int device, void* to, const void* from, std::size_t bytes);
/// Queues a copy within the device.
void gpu_copy(int device, void* to, const void* from, std::size_t bytes, void* stream);
/// Captures what `enqueue` puts on the stream that it is given in a graph, and gives the seconds
/// that the device took for each of `replays` launches of it. The host's time is not in them.
std::vector<double> gpu_time(int device, int replays,
                             const std::function<void(void* stream)>& enqueue);

}  // namespace rowjit::runtime
