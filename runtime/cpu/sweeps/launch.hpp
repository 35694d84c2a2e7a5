// Runs a Plan of sweeps and scalar stages on a call's memory: over threads, outer axes and packed
// copies.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/call/geometry.hpp"
#include "runtime/call/intermediates.hpp"
#include "runtime/call/summed.hpp"
#include "runtime/cpu/share_out.hpp"
#include "runtime/cpu/sweeps/scalar.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime {

/// Stores past the cache win from outputs of this size, and lose below half of it. In a copy of 8
/// MB they save about 0.05 ns an element, and cost the next reader about 0.09.
inline constexpr std::int64_t kStreamBytes = 16 << 20;

/// Shorter rows are never shared among threads.
inline constexpr std::int64_t kLeastSplitColumns = 128 << 10;

/// Whether threads could ever share one of these rows.
bool may_split(const Geometry& geometry, int threads);
/// The geometry's layout, or the split one if there are too few rows to go round.
jit::Layout choose_layout(const Call& call, const Checked& checked, const Geometry& geometry,
                          int threads);

class SweepLaunch {
 public:
  SweepLaunch(detail::Dispatcher& dispatcher, const Executable& executable, const Call& call,
              const Checked& checked, const Geometry& geometry);

  [[nodiscard]] std::int64_t workspace_bytes() const {
    return workers_start_ + workers_bytes_ + across_bytes_;
  }
  /// For the log.
  [[nodiscard]] std::string describe() const {
    return describe_threads(workers_) + (packed_ != 0 ? ", packed: the strides fit no layout" : "");
  }

  void run(std::byte* workspace) const;

 private:
  [[nodiscard]] bool is_packed(int operand) const { return (packed_ >> operand & 1) != 0; }
  [[nodiscard]] DType dtype_of(int operand) const { return geometry_.operands[operand].dtype; }
  /// That of its dense buffer, if it is packed.
  [[nodiscard]] DType dtype_in_code(int operand) const;
  [[nodiscard]] jit::cpu::Stream choose_stream() const;
  /// The uniforms, and the operands of `stage` at the first row.
  void fill_arguments(const jit::SweepStage& stage, std::byte* workspace,
                      jit::cpu::Arguments& arguments) const;
  // From here to run_slices, they are in slices.cpp.
  void choose_slices();
  [[nodiscard]] jit::cpu::Turn turn_of(std::size_t stage) const {
    return slice_rows_ > 0 ? plan_.turns[stage] : jit::cpu::Turn::kEachSlice;
  }
  [[nodiscard]] std::int64_t scalar_bytes(std::size_t stage) const;
  /// Does a stage's part of the turn kBefore, kEachSlice or kAfter.
  void run_scalar(std::size_t number, jit::cpu::Turn turn, Range slice, const ir::Binding& whole,
                  std::byte* workspace) const;
  /// All stages, on one slice if they cannot take more.
  void run_slices(std::byte* workspace) const;
  void run_sweeps(std::size_t number, Range rows, std::byte* workspace) const;
  void transfer_columns(bool outputs, std::byte* workspace) const;
  void run_along_rows(const jit::SweepStage& stage, const jit::cpu::StageCode& code,
                      const jit::cpu::Arguments& origin, Range rows, std::byte* workspace) const;
  void run_rows(const jit::SweepStage& stage, const jit::cpu::StageCode& code,
                const jit::cpu::Arguments& origin, std::int64_t first, std::int64_t begin,
                std::int64_t end, std::byte* workspace, int worker) const;
  void run_split(const jit::cpu::StageCode& code, const jit::cpu::Arguments& arguments,
                 std::byte* scratch) const;
  void run_across_rows(const jit::SweepStage& stage, const jit::cpu::StageCode& code,
                       const jit::cpu::Arguments& origin, std::byte* workspace) const;

  detail::Dispatcher& dispatcher_;
  const Executable& executable_;
  const jit::cpu::Plan& plan_;
  const Call& call_;
  const Checked& checked_;
  const Geometry& geometry_;
  IntermediateMemory intermediates_;
  TermSums term_sums_;
  int workers_;
  std::int64_t slice_rows_ = 0;  // The most positions of a slice, or 0 if there are no slices.

  unsigned packed_ = 0;      // A bit for each operand.
  std::int64_t batch_rows_;  // How many are packed at a time.

  // The workspace has the packed per-column operands, the intermediates, the temporaries, the
  // partials and the partial sums of terms. Then, for each worker, its other packed operands and
  // its scratch; or a scalar stage's memory. Last comes that of the stages that outlast a slice.
  std::array<std::int64_t, ir::kMaxOperands> pack_offsets_;
  std::int64_t sum_bytes_ = 0;  // Of one row of sums.
  std::int64_t partial_rows_ = 0;
  std::int64_t intermediates_start_, temporaries_start_, partials_start_, term_sums_start_,
      workers_start_;
  std::int64_t scratch_offset_, worker_bytes_, workers_bytes_, across_bytes_ = 0;
};

}  // namespace rowjit::runtime
