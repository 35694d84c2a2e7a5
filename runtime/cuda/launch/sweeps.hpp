// The grids, workspace and arguments of a Plan of sweeps and scalar stages, for one call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "jit/cuda/arguments.hpp"
#include "jit/cuda/plan.hpp"
#include "runtime/call/geometry.hpp"
#include "runtime/call/intermediates.hpp"
#include "runtime/cuda/launch/passes.hpp"
#include "runtime/cuda/launch/terms.hpp"
#include "runtime/cuda/scope.hpp"

namespace rowjit::runtime::cuda {

/// Finds the geometry of a call, and the layout that suits it.
jit::Layout arrange(const Call& call, const Checked& checked, Geometry& geometry);

class SweepLaunch {
 public:
  SweepLaunch(const jit::cuda::Plan& plan, const Call& call, const Checked& checked,
              const Geometry& geometry, const Scope& scope);

  /// For memory that starts on a cache line.
  [[nodiscard]] std::int64_t workspace_bytes() const;
  /// What a call with fewer rows may need beyond that, as it cuts them into pieces.
  [[nodiscard]] std::int64_t bytes_for_fewer_rows() const;
  void run(const Module& module, CUdeviceptr workspace) const;

 private:
  using Parameter = jit::cuda::SweepArguments<jit::kMaxStageOperands>;

  struct Grid {
    Axes row_axes;  // The first extent counts units.
    std::int64_t first_unit, units;
  };

  [[nodiscard]] Grid grid_of(const jit::SweepStage& stage, const jit::cuda::StageCode& code,
                             const Slices::Slice& slice) const;
  [[nodiscard]] Passes passes_of(const jit::SweepStage& stage, const jit::cuda::StageCode& code,
                                 const Grid& grid) const;
  [[nodiscard]] bool is_aligned(const jit::SweepStage& stage,
                                const jit::cuda::Tiling& tiling) const;
  [[nodiscard]] std::uint64_t outputs_in_place(const jit::SweepStage& stage) const;
  [[nodiscard]] jit::cuda::SweepOperand operand_of(const jit::SweepStage& stage, jit::Source source,
                                                   const Slices::Slice& slice,
                                                   std::int64_t first_part,
                                                   CUdeviceptr workspace) const;
  /// Gives the number of its parts.
  std::int64_t run_slice(const Module& module, std::size_t number, const Slices::Slice& slice,
                         std::int64_t first_part, CUdeviceptr workspace, Parameter& parameter,
                         void* scalars) const;
  // The workspace has the partial sums, the temporaries, the records of passes, the terms, the
  // intermediates, and the state of scalar stages.
  [[nodiscard]] std::int64_t partials_bytes() const { return plan_.partials * parts_ * row_bytes_; }
  [[nodiscard]] std::int64_t records_offset() const {
    return partials_bytes() + plan_.temporaries * row_bytes_;
  }
  [[nodiscard]] std::int64_t terms_offset() const {
    return records_offset() + jit::padded(record_bytes_);
  }
  [[nodiscard]] std::int64_t intermediates_offset() const {
    return terms_offset() + slices_.bytes();
  }
  [[nodiscard]] std::int64_t state_offset() const {
    return intermediates_offset() + intermediates_.bytes();
  }

  const jit::cuda::Plan& plan_;
  const Call& call_;
  const Checked& checked_;
  const Geometry& geometry_;
  const Scope& scope_;
  IntermediateMemory intermediates_;
  Slices slices_;
  std::int64_t row_bytes_;  // Of f32.
  std::int64_t parts_ = 1;  // That have a row of partial sums each.
  std::int64_t record_bytes_ = 0;
};

}  // namespace rowjit::runtime::cuda
