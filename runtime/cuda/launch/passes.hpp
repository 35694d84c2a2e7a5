// How one sweep stage is launched: in how many launches, with which blocks for each row, and with
// what in shared memory. jit/cuda/prelude/thread.cuh explains the words.
#pragma once

#include <cstdint>
#include <limits>

#include "jit/cuda/arguments.hpp"
#include "jit/cuda/plan.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

class Passes {
 public:
  /// For `groups` groups of rows of `cols` columns.
  Passes(const jit::cuda::StageCode& code, std::int64_t groups, std::int64_t cols,
         const Properties& gpu);

  /// The rows of partial sums that the stage leaves, if it accumulates.
  [[nodiscard]] std::int64_t parts() const { return parts_; }
  /// What one launch leaves in the workspace for the next.
  [[nodiscard]] std::int64_t record_bytes() const { return 8 * groups_ * group_records_; }
  /// Up to this many groups leave the GPU half idle, and so may be cut into pieces.
  [[nodiscard]] std::int64_t few_groups() const { return resident_ / 2; }

  /// For each launch in turn, fills in the rest of `call` and calls launch(blocks, bytes of shared
  /// memory).
  template <class Launch>
  void each_launch(jit::cuda::SweepCall& call, CUdeviceptr records, Launch launch) const {
    for (int first = 0;; first = call.last_pass + 1) {
      const int shared_bytes = set_up(call, first, records);
      launch(call.parts * call.blocks, shared_bytes);
      if (call.last_pass == kToTheEnd) return;
    }
  }

 private:
  static constexpr int kToTheEnd = std::numeric_limits<int>::max();

  /// The blocks of a group, and the last pass that they make.
  struct Step {
    int blocks, last_pass;
  };
  [[nodiscard]] Step step_from(int first_pass) const;
  int set_up(jit::cuda::SweepCall& call, int first_pass, CUdeviceptr records) const;
  void choose_blocks();
  void share_out_memory();
  /// Whether shared memory has room for so many bytes for each chunk.
  [[nodiscard]] bool fits(std::int64_t columns, int chunk_bytes) const;

  const jit::cuda::StageCode& code_;
  std::int64_t groups_, cols_, parts_;
  std::int64_t resident_;  // Blocks that the GPU runs at once, at least.
  int room_;               // Bytes of shared memory.
  std::int64_t piece_batches_ = 1, group_records_ = 0;
  int blocks_ = 1;    // Of a group, in the last sweep.
  int recorded_ = 1;  // Likewise, in the sweeps before it.
  int sum_chunks_ = 0, stash_columns_ = 0;
};

}  // namespace rowjit::runtime::cuda
