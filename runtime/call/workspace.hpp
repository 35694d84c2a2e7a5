#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ir/ops/op.hpp"
#include "jit/plan.hpp"

namespace rowjit::runtime {

/// The memory of one call: the caller's if there is any, or else a buffer that the calling thread
/// keeps. It starts on a cache line.
class Workspace {
 public:
  /// A thread keeps a buffer for each, since an op with steps holds its temporaries while they run.
  enum Use : std::uint8_t { kKernel, kTemporaries };

  Workspace(const ir::Op& op, std::span<std::byte> given, std::int64_t bytes, Use use = kKernel);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    if (too_large_to_keep_) release(use_);
  }

  /// How much a caller must give for `bytes`, at any alignment.
  static std::size_t needed_for(std::int64_t bytes) {
    return bytes == 0 ? 0 : bytes + jit::kLineBytes - 1;
  }

  [[nodiscard]] std::byte* start() const { return start_; }

 private:
  static void release(Use use);

  std::byte* start_;
  Use use_;
  bool too_large_to_keep_ = false;
};

}  // namespace rowjit::runtime
