// What the command and the benchmark need of CUDA. Like all of rowjit::detail this is not part of
// the API, and may change in any release.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rowjit::detail {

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

enum class GpuStage : std::uint8_t { source, binary };

/// One GPU Plan at each stage of compilation.
struct GpuListing {
  struct Kernel {
    std::string name;
    bool across_rows = false;  ///< It adds up the partial sums of the kernel before it.
    bool aligned = false;      ///< It is the one for rows that lie on 16-byte boundaries.
    int threads = 0;           ///< In a block.
    int blocks_per_row = 1;    ///< 0: it depends on the length.
    int dynamic_shared_bytes = 0;
    int batch_bytes = 0;  ///< What a thread loads of the longest row before it uses any of it.
    int slots = 0;        ///< The 16-byte chunks of an input that one turn of a sweep covers.
    int mask_bytes = 0;   ///< Those of `batch_bytes` that are of masks, whose chunks are shorter.
  };
  std::string ir, plan, source;
  std::vector<Kernel> kernels;
  // Only for GpuStage::binary, which needs NVRTC.
  std::string ptx;
  std::string log;  ///< With the registers and spills of each kernel.
  std::vector<char> cubin;
};

/// Compiles for any architecture, with no GPU and no driver.
GpuListing compile_gpu_listing(std::string_view descriptor, int arch, GpuStage stage);

/// The longest row of each size class of a layout, as a descriptor names it. The last class has no
/// end, and is left out.
std::vector<std::int64_t> gpu_size_classes(std::string_view layout);

}  // namespace rowjit::detail
