// Puts one kernel on a stream. Every grid has one dimension.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "base/format.hpp"
#include "runtime/cuda/driver.hpp"

namespace rowjit::runtime::cuda {

/// `rows` is for the error.
inline void check_grid(std::int64_t blocks, std::int64_t rows) {
  if (blocks <= std::numeric_limits<std::int32_t>::max()) return;
  throw Failure(ErrorCode::unsupported,
                formatted("{} rows need more than the 2^31 blocks of a grid", rows));
}

struct KernelLaunch {
  CUfunction function;
  CUstream stream;
  void* parameter;
  int threads;
  int shared_bytes = 0;
  void* second_parameter = nullptr;  ///< Not read unless the kernel has one.

  void run(unsigned blocks) {
    std::array parameters = {parameter, second_parameter};
    driver().cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream,
                            parameters.data(), nullptr);
  }
};

}  // namespace rowjit::runtime::cuda
