// The launches of a Plan that ranks: one for the runs of each row, and then those that merge them.
#pragma once

#include <span>

#include "ir/interpret/rank_interpreter.hpp"
#include "jit/cuda/arguments.hpp"
#include "jit/cuda/rank.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

class RankLaunch {
 public:
  RankLaunch(const jit::cuda::Plan& plan, const ir::Binding& binding, const Scope& scope);

  /// For memory that starts on a cache line. It also suffices for fewer rows.
  [[nodiscard]] std::int64_t workspace_bytes() const { return 2 * buffer_bytes_; }
  void run(const Module& module, CUdeviceptr workspace) const;

 private:
  struct Cut {
    jit::cuda::RankKernel kernel;
    int lane_bits;  // Of the threads that share a run.
    std::int64_t span;
    std::int64_t most_items;  // In the runs of this many rows, or fewer.
  };

  [[nodiscard]] Cut cut(bool side_by_side) const;

  bool spreads_;
  ir::RankBinding binding_;
  CUstream stream_;
  std::int64_t threads_;  // That fill the GPU.
  std::int64_t buffer_bytes_ = 0;
};

}  // namespace rowjit::runtime::cuda
