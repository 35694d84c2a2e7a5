#include "runtime/cuda/launch/sweeps.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/cuda/launch/kernel.hpp"
#include "runtime/cuda/launch/scalar.hpp"

namespace rowjit::runtime::cuda {
namespace {

using jit::divide_up;
using jit::Layout;
using jit::Source;
using jit::SweepStage;
using jit::cuda::Access;
using jit::cuda::StageCode;
using jit::cuda::SweepOperand;

std::span<const Geometry::Operand> operands_of(const Geometry& geometry) {
  return std::span(geometry.operands).first(geometry.size);
}

/// Whether the call would be strided if a row axis that has one position had more.
bool is_one_row_of_strided(const Call& call, const Checked& checked) {
  for (int axis = 0; axis < call.data().rank(); ++axis) {
    bool dense = !checked.is_column_axis(axis) && call.data().shape()[axis] == 1;
    for (int index = 0; dense && index < call.size(); ++index) {
      const Tensor& tensor = *call.tensors[index];
      dense = !tensor.defined() || call.op->parameters[index].axes != ir::kPerElement ||
              stride_along(call, checked, index, axis) == 1;
    }
    if (dense) return true;
  }
  return false;
}

void make_dense(const Axes& axes, PerAxis& strides, std::int64_t stride = sizeof(float)) {
  for (int axis = 0; axis < axes.rank; ++axis) {
    strides[axis] = stride;
    stride *= axes.extents[axis];
  }
}

void prepend(PerAxis& values, int count, std::int64_t value) {
  std::shift_right(values.begin(), values.begin() + count + 1, 1);
  values[0] = value;
}

}  // namespace

Layout arrange(const Call& call, const Checked& checked, Geometry& geometry) {
  find_geometry(call, checked, geometry);
  if (checked.cols == 0) return Layout::general;
  if (geometry.layout == Layout::strided) return Layout::strided;
  bool dense_elements = true, dense_inputs = true;
  for (const Geometry::Operand& operand : operands_of(geometry)) {
    if (operand.dense_columns || operand.axes <= ir::kPerRow) continue;
    if (operand.axes == ir::kPerElement) dense_elements = false;
    if (!operand.output) dense_inputs = false;
  }
  if (dense_elements) return dense_inputs ? Layout::contiguous : Layout::general;
  if (geometry.sums_rows || geometry.column_axes.rank > 1 ||
      !is_one_row_of_strided(call, checked)) {
    return Layout::general;
  }
  // The layouts add in different orders, and a row's bits must not depend on how many there are.
  for (int i = 0; i < geometry.size; ++i) {
    prepend(geometry.operands[i].row_strides, geometry.row_axes.rank, 0);
  }
  prepend(geometry.row_axes.extents, geometry.row_axes.rank++, 1);
  return Layout::strided;
}

SweepLaunch::SweepLaunch(const jit::cuda::Plan& plan, const Call& call, const Checked& checked,
                         const Geometry& geometry, const Scope& scope)
    : plan_(plan),
      call_(call),
      checked_(checked),
      geometry_(geometry),
      scope_(scope),
      intermediates_(plan, call, checked),
      slices_(call, checked, scope.properties().multiprocessors),
      row_bytes_(jit::padded(geometry.cols * std::int64_t{sizeof(float)})) {
  for (std::size_t number = 0; number < plan.stages.size(); ++number) {
    const auto* const stage = std::get_if<SweepStage>(&plan.stages[number]);
    if (stage == nullptr || stage->across_rows || geometry.rows == 0) continue;
    const StageCode& code = plan.stage_code[number];
    if (code.sums > 0) parts_ = 0;
    for (std::int64_t slice = 0; slice < slices_.count(); ++slice) {
      const Passes passes = passes_of(*stage, code, grid_of(*stage, code, slices_[slice]));
      if (code.sums > 0) parts_ += passes.parts();
      record_bytes_ = std::max(record_bytes_, passes.record_bytes());
    }
  }
}

std::int64_t SweepLaunch::workspace_bytes() const {
  return state_offset() + scalar_state_bytes(plan_);
}

std::int64_t SweepLaunch::bytes_for_fewer_rows() const {
  std::int64_t most = 0;
  for (std::size_t number = 0; number < plan_.stages.size(); ++number) {
    const auto* const stage = std::get_if<SweepStage>(&plan_.stages[number]);
    if (stage == nullptr || stage->across_rows || geometry_.rows == 0) continue;
    const StageCode& code = plan_.stage_code[number];
    Grid grid = grid_of(*stage, code, slices_[0]);
    grid.units = std::min(grid.units,
                          passes_of(*stage, code, grid).few_groups() * code.tiling.group_units());
    most = std::max(most, passes_of(*stage, code, grid).record_bytes());
  }
  return std::max<std::int64_t>(jit::padded(most) - jit::padded(record_bytes_), 0);
}

SweepLaunch::Grid SweepLaunch::grid_of(const SweepStage& stage, const StageCode& code,
                                       const Slices::Slice& slice) const {
  const jit::cuda::Tiling& tiling = code.tiling;
  Grid grid;
  grid.row_axes = stage.across_rows ? geometry_.column_axes : geometry_.row_axes;
  grid.units = grid.row_axes.extents[0] = divide_up(grid.row_axes.extents[0], tiling.unit_rows());
  for (int axis = 1; axis < grid.row_axes.rank; ++axis) grid.units *= grid.row_axes.extents[axis];
  grid.first_unit = 0;
  if (slices_.count() > 1 && !stage.across_rows) {  // Such a call is not strided: a unit is a row.
    grid.first_unit = slice.first_row;
    grid.units = slice.rows;
  }
  return grid;
}

Passes SweepLaunch::passes_of(const SweepStage& stage, const StageCode& code,
                              const Grid& grid) const {
  if (code.tiling.has_few_rows()) check_grid(geometry_.rows, geometry_.rows);
  const std::int64_t groups = divide_up(grid.units, code.tiling.group_units());
  return {code, groups, stage.across_rows ? parts_ : geometry_.cols, scope_.properties()};
}

// The workspace always is.
bool SweepLaunch::is_aligned(const SweepStage& stage, const jit::cuda::Tiling& tiling) const {
  if ((tiling.strided ? geometry_.row_axes.extents[0] : geometry_.cols) % tiling.width != 0) {
    return false;
  }
  return std::ranges::all_of(stage.sources, [&](Source source) {
    if (source.kind != Source::Kind::kOperand) return true;
    const Geometry::Operand& operand = geometry_.operands[source.index];
    if (operand.summed || operand.axes == ir::kPerRow ||
        (tiling.strided && operand.axes == ir::kPerColumn))
      return true;
    std::int64_t bits = reinterpret_cast<std::intptr_t>(operand.data);
    if (tiling.strided) bits |= operand.column_strides[0];
    for (int axis = tiling.strided ? 1 : 0; axis < geometry_.row_axes.rank; ++axis) {
      if (geometry_.row_axes.extents[axis] > 1) bits |= operand.row_strides[axis];
    }
    return bits % std::min<std::int64_t>(16, tiling.width * operand.element_bytes) == 0;
  });
}

// The call has been checked, so an output that starts where an input does is the very same view.
std::uint64_t SweepLaunch::outputs_in_place(const SweepStage& stage) const {
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < stage.sources.size(); ++i) {
    if (stage.sources[i].kind != Source::Kind::kOperand) continue;
    const Geometry::Operand& output = geometry_.operands[stage.sources[i].index];
    const auto is_replaced = [&](const Geometry::Operand& input) {
      return !input.output && input.axes == ir::kPerElement && input.data == output.data;
    };
    if (output.output && !output.summed && output.axes == ir::kPerElement &&
        std::ranges::any_of(operands_of(geometry_), is_replaced)) {
      bits |= std::uint64_t{1} << i;
    }
  }
  return bits;
}

SweepOperand SweepLaunch::operand_of(const SweepStage& stage, Source source,
                                     const Slices::Slice& slice, std::int64_t first_part,
                                     CUdeviceptr workspace) const {
  SweepOperand result = {};
  PerAxis row_strides = {}, column_strides = {};
  if (source.kind == Source::Kind::kOperand && geometry_.operands[source.index].summed) {
    const Geometry::Operand& operand = geometry_.operands[source.index];
    result.data = slices_.origin_of_terms(operand.parameter, slice, workspace + terms_offset());
    make_dense(geometry_.row_axes, row_strides, geometry_.cols * operand.element_bytes);
    make_dense(geometry_.column_axes, column_strides);
  } else if (source.kind == Source::Kind::kOperand) {
    const Geometry::Operand& operand = geometry_.operands[source.index];
    result.data = reinterpret_cast<std::uintptr_t>(operand.data);
    row_strides = operand.row_strides;
    column_strides = operand.column_strides;
  } else if (source.kind == Source::Kind::kIntermediate) {
    result.data = workspace + intermediates_offset() + intermediates_.offset(source.index);
    const ir::AxisSet axes = plan_.intermediates[source.index].axes;
    if ((axes & ir::kPerRow) != 0) make_dense(geometry_.row_axes, row_strides);
    if (axes == ir::kPerColumn) make_dense(geometry_.column_axes, column_strides);
  } else {
    const bool partials = source.kind == Source::Kind::kPartials;
    result.data = workspace + (partials ? (source.index * parts_ + first_part) * row_bytes_
                                        : partials_bytes() + source.index * row_bytes_);
    row_strides[0] = partials ? row_bytes_ : 0;
    make_dense(geometry_.column_axes, column_strides);
  }
  if (stage.across_rows) {
    std::copy_n(column_strides.begin(), geometry_.column_axes.rank, result.strides.begin());
    result.strides.back() = row_strides[0];
  } else {
    std::copy_n(row_strides.begin(), geometry_.row_axes.rank, result.strides.begin());
    std::copy_n(column_strides.begin(), geometry_.column_axes.rank, result.strides.rbegin());
  }
  return result;
}

void SweepLaunch::run(const Module& module, CUdeviceptr workspace) const {
  const Driver& api = driver();
  CUstream stream = scope_.stream();
  Parameter parameter;
  jit::cuda::SweepCall& arguments = parameter.call;
  plan_.uniforms.evaluate(call_.scalars, geometry_.rows, geometry_.cols, arguments.uniforms);
  ScalarLaunch scalars(plan_, call_, checked_, geometry_, intermediates_,
                       workspace + intermediates_offset(), scope_);
  scalars.describe_state(arguments);
  arguments.column_extents = geometry_.column_axes.extents;
  if (geometry_.rows == 0 && partials_bytes() > 0) {
    api.cuMemsetD32Async(workspace, 0, partials_bytes() / 4, stream);
  }
  const auto add_terms = [&](int index, const Slices::Slice& slice) {
    const Geometry::Operand& operand = geometry_.operands[index];
    if (!operand.summed) return;
    slices_.add_terms(operand.parameter, slice, workspace + terms_offset(), module.add_terms,
                      stream);
  };
  for (std::size_t number = 0; number < plan_.stages.size(); ++number) {
    if (std::holds_alternative<jit::ScalarStage>(plan_.stages[number])) {
      scalars.run(number, module);
      continue;
    }
    const auto& stage = std::get<SweepStage>(plan_.stages[number]);
    if (stage.across_rows) {
      run_slice(module, number, {}, 0, workspace, parameter, nullptr);
      continue;
    }
    for (std::int64_t i = 0, part = 0; geometry_.rows > 0 && i < slices_.count(); ++i) {
      const Slices::Slice slice = slices_[i];
      part += run_slice(module, number, slice, part, workspace, parameter, scalars.parameter());
      for (const auto [kind, index] : stage.sources) {
        if (kind == Source::Kind::kOperand && geometry_.cols > 0) add_terms(index, slice);
      }
    }
  }
  // Sums of nothing are 0.
  for (int i = 0; geometry_.rows * geometry_.cols == 0 && i < geometry_.size; ++i)
    add_terms(i, slices_[0]);
}

std::int64_t SweepLaunch::run_slice(const Module& module, std::size_t number,
                                    const Slices::Slice& slice, std::int64_t first_part,
                                    CUdeviceptr workspace, Parameter& parameter,
                                    void* scalars) const {
  const auto& stage = std::get<SweepStage>(plan_.stages[number]);
  const StageCode& code = plan_.stage_code[number];
  jit::cuda::SweepCall& arguments = parameter.call;
  const bool aligned =
      code.kernels.front().access == Access::kAligned && is_aligned(stage, code.tiling);
  const std::size_t choice = aligned ? 0 : code.kernels.size() - 1;
  const Grid grid = grid_of(stage, code, slice);
  arguments.in_place = outputs_in_place(stage);
  arguments.first_unit = grid.first_unit;
  arguments.units = grid.first_unit + grid.units;
  arguments.cols = stage.across_rows ? parts_ : geometry_.cols;
  arguments.inner_rows =
      (stage.across_rows ? geometry_.column_axes : geometry_.row_axes).extents[0];
  arguments.row_extents = grid.row_axes.extents;
  arguments.row_rank = grid.row_axes.rank;
  arguments.column_rank = geometry_.column_axes.rank;
  std::ranges::transform(stage.sources, parameter.operands.begin(), [&](Source source) {
    return operand_of(stage, source, slice, first_part, workspace);
  });

  const Passes passes = passes_of(stage, code, grid);
  passes.each_launch(arguments, workspace + records_offset(), [&](std::int64_t blocks, int shared) {
    check_grid(blocks, geometry_.rows);
    KernelLaunch{module.functions[number][choice],
                 scope_.stream(),
                 &parameter,
                 code.tiling.threads,
                 shared,
                 scalars}
        .run(blocks);
  });
  return passes.parts();
}

}  // namespace rowjit::runtime::cuda
