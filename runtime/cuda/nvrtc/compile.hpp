// NVRTC, opened at first use. It needs no driver.
#pragma once

#include <string>
#include <vector>

#include "jit/cuda/plan.hpp"

namespace rowjit::runtime::cuda {

struct Binary {
  std::vector<char> cubin;  ///< Empty for a GPU newer than NVRTC, which gets the PTX.
  std::string ptx;          ///< Only then, or in a listing.
  std::string log;
  int nvrtc_version = 0;

  [[nodiscard]] const void* image() const { return cubin.empty() ? ptx.data() : cubin.data(); }
};

/// 13000 for 13.0. `driver_version` guides the search, if this is the first use; it may be 0.
int nvrtc_version(int driver_version);

/// Any number of threads may compile at once. A listing has the PTX, and registers in its log.
Binary compile_binary(const jit::cuda::Plan& plan, int driver_version, bool listing);

}  // namespace rowjit::runtime::cuda
