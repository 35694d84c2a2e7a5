// NVRTC survives neither an exit nor a fork while a thread is inside it.
#pragma once

namespace rowjit::runtime::cuda {

/// Held around every call into NVRTC. An exit waits for those that are held. After that, and in a
/// child that was forked while one was held, making one throws.
class NvrtcUse {
 public:
  NvrtcUse();
  NvrtcUse(const NvrtcUse&) = delete;
  NvrtcUse& operator=(const NvrtcUse&) = delete;
  ~NvrtcUse();
};

}  // namespace rowjit::runtime::cuda
