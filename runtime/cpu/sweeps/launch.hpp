// Runs a Plan of sweeps and scalar stages on a call's memory: over threads, outer axes and packed
// copies.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "runtime/call/geometry.hpp"
#include "runtime/call/intermediates.hpp"
#include "runtime/call/summed.hpp"
#include "runtime/cpu/share_out.hpp"
#include "runtime/cpu/sweeps/choices.hpp"
#include "runtime/cpu/sweeps/scalar.hpp"
#include "runtime/cpu/sweeps/slices.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime {

/// Or one core's prefetcher would run on into the next worker's memory, and take its lines away.
inline constexpr std::int64_t kWorkerGap = 8 << 10;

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
  /// The uniforms, and the operands of `stage` at the first row.
  void fill_arguments(const jit::SweepStage& stage, std::byte* workspace,
                      jit::cpu::Arguments& arguments) const;
  // From here to run_phases, they are in phases.cpp.
  /// Gives the bytes of the intermediates.
  std::int64_t choose_slices();
  [[nodiscard]] ScalarLaunch scalar_launch(std::size_t stage) const;
  /// Of a scalar stage, for one worker's slice or for one part.
  [[nodiscard]] std::int64_t totals_bytes(std::size_t stage) const;
  [[nodiscard]] std::byte* totals_of_parts(std::size_t stage, std::byte* workspace) const;
  /// Does a stage's work of the turn kBefore, kEachSlice or kAfter.
  void run_scalar(std::size_t number, jit::cpu::Turn turn, const Slice& slice, std::byte* workspace,
                  int worker) const;
  void take_turn(Range stages, jit::cpu::Turn turn, const Slice& slice, std::byte* workspace,
                 int worker) const;
  void run_phase(Range stages, std::byte* workspace) const;
  void run_phases(std::byte* workspace) const;
  /// Row `first` has an intermediate's first place. Without a `worker`, the rows are shared out.
  void run_sweeps(std::size_t number, Range rows, std::int64_t first, std::byte* workspace,
                  std::optional<int> worker = {}) const;
  void transfer_columns(bool outputs, std::byte* workspace) const;
  void run_along_rows(const jit::SweepStage& stage, const jit::cpu::StageCode& code,
                      const jit::cpu::Arguments& origin, Range rows, std::int64_t first,
                      std::byte* workspace) const;
  void run_along_columns(const jit::SweepStage& stage, const jit::cpu::StageCode& code,
                         const jit::cpu::Arguments& origin, Range rows, std::int64_t first,
                         std::byte* workspace) const;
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
  std::optional<ir::Binding> whole_;  // Both are only for a Plan with scalar stages.
  Slices slices_;
  std::int64_t intermediates_pitch_ = 0;  // Between the workers' own copies, if they have any.

  unsigned packed_ = 0;      // A bit for each operand.
  std::int64_t batch_rows_;  // How many are packed at a time.

  // The workspace has the packed per-column operands, the intermediates, the temporaries, the
  // partials and the partial sums of terms. Then, for each worker, its other packed operands and
  // its scratch; or a scalar stage's memory. Last come the totals of the parts of the rows.
  std::array<std::int64_t, ir::kMaxOperands> pack_offsets_;
  std::int64_t sum_bytes_ = 0;  // Of one row of sums.
  std::int64_t partial_rows_ = 0;
  std::int64_t intermediates_start_, temporaries_start_, partials_start_, term_sums_start_,
      workers_start_;
  std::int64_t scratch_offset_, worker_bytes_, workers_bytes_, across_bytes_ = 0;
};

}  // namespace rowjit::runtime
