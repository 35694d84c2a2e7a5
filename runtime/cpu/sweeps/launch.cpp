#include "runtime/cpu/sweeps/launch.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/float_mode.hpp"
#include "runtime/call/shapes.hpp"
#include "runtime/cpu/sweeps/pack.hpp"

namespace rowjit::runtime {
namespace {

using jit::Layout;
using jit::padded;
using jit::cpu::Turn;
using Kind = jit::Source::Kind;

// Shares of the rows are multiples of this, which keeps partial sums whole.
constexpr std::int64_t kRowGrain = jit::cpu::kRowsPerPartial;
// A shorter share would spend too long filling its pipeline.
constexpr std::int64_t kShareElements = 64 << 10;
// So many rows that lie side by side take a page, which is as far as a core's prefetcher runs on.
constexpr std::int64_t kLongRun = 1024;

/// Stores that went past the cache are not otherwise ordered before the thread's next ones. It
/// waits for them all, and so comes once for a share, however many calls of a kernel that takes.
void fence_streams([[maybe_unused]] const jit::cpu::Arguments& arguments) {
#ifdef __x86_64__
  if (arguments.stream != jit::cpu::kStreamNothing) __builtin_ia32_sfence();
#endif
}

bool is_of_scalar_stage(const jit::Plan& plan, int operand) {
  const auto is_it = [&](jit::Source source) {
    return source.kind == Kind::kOperand && source.index == operand;
  };
  return std::ranges::any_of(plan.stages, [&](const jit::Stage& stage) {
    const auto* const scalar = std::get_if<jit::ScalarStage>(&stage);
    return scalar != nullptr && std::ranges::any_of(scalar->sources, is_it);
  });
}

}  // namespace

SweepLaunch::SweepLaunch(detail::Dispatcher& dispatcher, const Executable& executable,
                         const Call& call, const Checked& checked, const Geometry& geometry)
    : dispatcher_(dispatcher),
      executable_(executable),
      plan_(executable.plan),
      call_(call),
      checked_(checked),
      geometry_(geometry),
      intermediates_(plan_, call, checked),
      term_sums_(call, checked),
      workers_(workers_for(
          geometry.rows * (geometry.cols + (plan_.slicing.turns.empty() ? 0 : kScalarColumns)),
          dispatcher.threads().count())) {
  const Layout layout = plan_.variant.layout;
  batch_rows_ = layout == Layout::split || goes_row_by_row(geometry) ? 1 : geometry.rows;
  std::int64_t shared = 0, local = 0;
  for (int i = 0; i < geometry.size; ++i) {
    const Geometry::Operand& operand = geometry.operands[i];
    const bool packed = geometry.needs_packing(operand, layout) ||
                        (operand.axes != 0 && dtype_in_code(i) != dtype_of(i));
    const auto reserve = [&](std::int64_t& end, std::int64_t elements) {
      pack_offsets_[i] = std::exchange(end, end + padded(elements * size_of(dtype_in_code(i))));
    };
    if (packed) packed_ |= 1U << i;
    if (operand.axes == ir::kPerRow) {
      // Even if it is not packed: in a slice of these rows it may be, and the same size must do.
      reserve(local, kMaxBatchRows);
      if (packed) batch_rows_ = std::min(batch_rows_, kMaxBatchRows);
    } else if (packed && operand.axes == ir::kPerColumn) {
      reserve(shared, geometry.cols);
    } else if (packed) {
      batch_rows_ = std::min(batch_rows_, packed_rows(geometry));
      reserve(local, batch_rows_ * geometry.cols);
    }
  }
  if (plan_.partials > 0) {
    sum_bytes_ = padded(size_of(plan_.precision) * geometry.cols);
    partial_rows_ = divide_up(geometry.rows, jit::cpu::kRowsPerPartial);
  }
  intermediates_start_ = shared;
  temporaries_start_ = intermediates_start_ +
                       (plan_.slicing.turns.empty() ? intermediates_.bytes() : choose_slices());
  partials_start_ = temporaries_start_ + plan_.temporaries * sum_bytes_;
  term_sums_start_ = partials_start_ + plan_.partials * partial_rows_ * sum_bytes_;
  workers_start_ = term_sums_start_ + term_sums_.bytes();

  std::int64_t along = 0, across = 0, scalar = 0;
  for (std::size_t number = 0; number < plan_.stages.size(); ++number) {
    const jit::cpu::StageCode& code = plan_.stage_code[number];
    if (std::holds_alternative<jit::ScalarStage>(plan_.stages[number])) {
      const bool in_parts = plan_.slicing.turns[number] == Turn::kAcross;
      const std::int64_t totals = totals_bytes(number);
      if (in_parts) across_bytes_ += slices_.most_parts * totals;
      scalar = std::max(scalar, scalar_launch(number).memory_bytes() + (in_parts ? 0 : totals));
    } else if (std::get<jit::SweepStage>(plan_.stages[number]).across_rows) {
      across = std::max(across, code.scratch_bytes(partial_rows_));
    } else {
      along = std::max(along, code.scratch_bytes(geometry.cols));
    }
  }
  scratch_offset_ = local;
  const std::int64_t row_workers = layout == Layout::split ? 1
                                   : layout == Layout::strided
                                       ? workers_
                                       : std::min<std::int64_t>(workers_, geometry.rows);
  worker_bytes_ = std::max(local + along, scalar) + (row_workers > 1 ? kWorkerGap : 0);
  workers_bytes_ = std::max({worker_bytes_ * row_workers, across * workers_, scalar * workers_});
}

DType SweepLaunch::dtype_in_code(int operand) const {
  return jit::cpu::dtype_in_code(dtype_of(operand), geometry_.operands[operand].output,
                                 plan_.precision);
}

void SweepLaunch::fill_arguments(const jit::SweepStage& stage, std::byte* workspace,
                                 jit::cpu::Arguments& arguments) const {
  plan_.uniforms.evaluate(call_.scalars, geometry_.rows, geometry_.cols, plan_.precision,
                          arguments.uniforms);
  arguments.rows = stage.across_rows ? geometry_.cols : geometry_.rows;
  arguments.cols = stage.across_rows ? partial_rows_ : geometry_.cols;
  arguments.stream =
      stage.across_rows ? jit::cpu::kStreamNothing : choose_stream(plan_, geometry_, packed_);
  jit::cpu::Arguments::Operand* to = arguments.operands.data();
  for (const auto [kind, index] : stage.sources) {
    if (kind == Kind::kPartials) {
      *to++ = {workspace + partials_start_ + index * partial_rows_ * sum_bytes_, sum_bytes_};
    } else if (kind == Kind::kTemporary) {
      *to++ = {workspace + temporaries_start_ + index * sum_bytes_, 0};
    } else if (kind == Kind::kIntermediate) {
      *to++ = {workspace + intermediates_start_ + intermediates_.offset(index), 0};
    } else if (const Geometry::Operand& operand = geometry_.operands[index]; !is_packed(index)) {
      const bool strided = plan_.variant.layout == Layout::strided;
      *to++ = {operand.data, strided ? operand.column_strides[0] : operand.row_strides[0]};
    } else {
      *to++ = {operand.axes == ir::kPerColumn ? workspace + pack_offsets_[index] : nullptr,
               geometry_.cols * size_of(dtype_in_code(index))};
    }
  }
}

void SweepLaunch::run_sweeps(std::size_t number, Range rows, std::int64_t first,
                             std::byte* workspace, std::optional<int> worker) const {
  const auto& stage = std::get<jit::SweepStage>(plan_.stages[number]);
  const jit::cpu::StageCode& code = plan_.stage_code[number];
  jit::cpu::Arguments arguments = {};
  fill_arguments(stage, workspace, arguments);
  if (stage.across_rows) return run_across_rows(stage, code, arguments, workspace);
  if (!worker && code.takes_runs && workers_ > 1 &&
      geometry_.cols >= jit::cpu::kLeastRunColumns * kSharesPerWorker * workers_)
    return run_along_columns(stage, code, arguments, rows, first, workspace);
  if (!worker) return run_along_rows(stage, code, arguments, rows, first, workspace);
  run_rows(stage, code, arguments, first, rows.first, rows.first + rows.count, workspace, *worker);
  fence_streams(arguments);
}

void SweepLaunch::run(std::byte* workspace) const {
  const FloatMode mode(plan_.flush_subnormals);
  transfer_columns(false, workspace);
  if (whole_) {
    run_phases(workspace);
  } else {
    for (std::size_t number = 0; number < plan_.stages.size(); ++number)
      run_sweeps(number, {0, geometry_.rows}, 0, workspace);
  }
  transfer_columns(true, workspace);
  term_sums_.store(workspace + term_sums_start_);
}

void SweepLaunch::transfer_columns(bool outputs, std::byte* workspace) const {
  for (int i = 0; i < geometry_.size; ++i) {
    const Geometry::Operand& operand = geometry_.operands[i];
    if (!is_packed(i) || operand.axes != ir::kPerColumn || operand.output != outputs) continue;
    if (outputs && is_of_scalar_stage(plan_, i)) continue;  // That stores in the tensor itself.
    transfer(geometry_, operand, operand.data, 1, workspace + pack_offsets_[i], dtype_of(i),
             dtype_in_code(i));
  }
}

void SweepLaunch::run_along_rows(const jit::SweepStage& stage, const jit::cpu::StageCode& code,
                                 const jit::cpu::Arguments& origin, Range rows, std::int64_t first,
                                 std::byte* workspace) const {
  const Layout layout = plan_.variant.layout;
  const bool narrow =
      geometry_.cols <= jit::cpu::kNarrowVectors * jit::cpu::lanes_of(plan_.variant.isa);
  const bool whole_tiles =
      layout == Layout::strided || (narrow && rows.count >= 4 * kTileRows * workers_);
  const std::int64_t grain = std::lcm(term_sums_.row_grain(), plan_.partials > 0 ? kRowGrain
                                                              : whole_tiles      ? kTileRows
                                                                                 : 1);
  const std::int64_t each =
      std::min(rows.count * geometry_.cols / workers_ / kShareElements,
               layout == Layout::strided ? rows.count / workers_ / kLongRun : kSharesPerWorker);
  share_out(
      dispatcher_, layout == Layout::split ? 1 : workers_, plan_.flush_subnormals, rows.count,
      grain,
      [&](std::int64_t begin, std::int64_t end, int worker) {
        run_rows(stage, code, origin, first, rows.first + begin, rows.first + end, workspace,
                 worker);
        fence_streams(origin);
      },
      static_cast<int>(std::clamp<std::int64_t>(each, 1, kSharesPerWorker)));
}

void SweepLaunch::run_along_columns(const jit::SweepStage& stage, const jit::cpu::StageCode& code,
                                    const jit::cpu::Arguments& origin, Range rows,
                                    std::int64_t first, std::byte* workspace) const {
  constexpr std::int64_t kRun = jit::cpu::kLeastRunColumns;
  const std::int64_t runs = geometry_.cols / kRun;
  share_out(
      dispatcher_, workers_, plan_.flush_subnormals, runs, 1,
      [&](std::int64_t begin, std::int64_t end, int worker) {
        jit::cpu::Arguments share = origin;
        share.first_col = begin * kRun;
        share.cols = (end == runs ? geometry_.cols : end * kRun) - share.first_col;
        for (std::size_t i = 0; i < stage.sources.size(); ++i) {
          const auto [kind, index] = stage.sources[i];
          if (kind == Kind::kOperand && geometry_.operands[index].axes == ir::kPerColumn)
            share.operands[i].data += share.first_col * size_of(dtype_in_code(index));
          if (kind == Kind::kIntermediate && plan_.intermediates[index].axes == ir::kPerColumn)
            share.operands[i].data += share.first_col * size_of(plan_.intermediates[index].dtype);
        }
        run_rows(stage, code, share, first, rows.first, rows.first + rows.count, workspace, worker);
        fence_streams(origin);
      });
}

void SweepLaunch::run_rows(const jit::SweepStage& stage, const jit::cpu::StageCode& code,
                           const jit::cpu::Arguments& origin, std::int64_t first,
                           std::int64_t begin, std::int64_t end, std::byte* workspace,
                           int worker) const {
  std::byte* const local = workspace + workers_start_ + worker * worker_bytes_;
  const Axes& axes = geometry_.row_axes;
  jit::cpu::Arguments arguments = origin;
  std::array<std::byte*, jit::kMaxStageOperands> places = {};
  for (std::int64_t row = begin; row < end; row += arguments.rows) {
    PerAxis position = {row};
    for (int axis = 0; axis + 1 < axes.rank; ++axis) {
      position[axis + 1] = position[axis] / axes.extents[axis];
      position[axis] %= axes.extents[axis];
    }
    arguments.rows = std::min({end - row, axes.extents[0] - position[0], batch_rows_});
    if (plan_.partials > 0)
      arguments.rows =
          std::min(arguments.rows, jit::cpu::kRowsPerPartial - row % jit::cpu::kRowsPerPartial);

    for (std::size_t i = 0; i < stage.sources.size(); ++i) {
      const auto [kind, index] = stage.sources[i];
      std::byte*& data = arguments.operands[i].data;
      if (kind == Kind::kPartials) {
        data = origin.operands[i].data + row / jit::cpu::kRowsPerPartial * sum_bytes_;
        if (row % jit::cpu::kRowsPerPartial == 0) std::memset(data, 0, sum_bytes_);
      }
      if (kind == Kind::kIntermediate && (plan_.intermediates[index].axes & ir::kPerRow) != 0)
        data = origin.operands[i].data + worker * intermediates_pitch_ +
               size_of(plan_.intermediates[index].dtype) * (row - first);
      if (kind != Kind::kOperand || geometry_.operands[index].axes == ir::kPerColumn) continue;
      const Geometry::Operand& operand = geometry_.operands[index];
      data = operand.data + origin.first_col * operand.column_strides[0];
      for (int axis = 0; axis < axes.rank; ++axis)
        data += position[axis] * operand.row_strides[axis];
      if (!is_packed(index)) continue;
      places[i] = std::exchange(data, local + pack_offsets_[index]);
      if (!operand.output)
        transfer(geometry_, operand, places[i], arguments.rows, data, dtype_of(index),
                 dtype_in_code(index));
    }
    if (plan_.variant.layout == Layout::split) {
      run_split(code, arguments, local + scratch_offset_);
    } else {
      dispatcher_.invoke(executable_, code.functions[0], arguments, local + scratch_offset_);
    }
    for (std::size_t i = 0; packed_ != 0 && i < stage.sources.size(); ++i) {
      if (places[i] == nullptr) continue;
      const Geometry::Operand& operand = geometry_.operands[stage.sources[i].index];
      if (operand.summed) {
        term_sums_.add(operand.parameter, arguments.operands[i].data, row, arguments.rows,
                       workspace + term_sums_start_);
      } else if (operand.output) {
        transfer(geometry_, operand, places[i], arguments.rows, arguments.operands[i].data,
                 dtype_of(stage.sources[i].index), dtype_in_code(stage.sources[i].index));
      }
    }
  }
}

void SweepLaunch::run_split(const jit::cpu::StageCode& code, const jit::cpu::Arguments& arguments,
                            std::byte* scratch) const {
  const int parts =
      static_cast<int>(std::clamp<std::int64_t>(geometry_.cols / kColumnsPerPart, 1, workers_));
  for (std::size_t i = 0; i < code.functions.size(); ++i) {
    if (i % 2 == 0) {
      dispatcher_.invoke(executable_, code.functions[i], arguments, scratch);
      continue;
    }
    share_out(dispatcher_, parts, plan_.flush_subnormals, geometry_.cols, code.block_columns,
              [&](std::int64_t begin, std::int64_t end, int) {
                jit::cpu::Arguments part = arguments;
                part.first_col = begin;
                part.end_col = end;
                dispatcher_.invoke(executable_, code.functions[i], part, scratch);
                fence_streams(part);
              });
  }
}

void SweepLaunch::run_across_rows(const jit::SweepStage& stage, const jit::cpu::StageCode& code,
                                  const jit::cpu::Arguments& origin, std::byte* workspace) const {
  const std::int64_t scratch = code.scratch_bytes(partial_rows_);
  share_out(
      dispatcher_, workers_for(plan_.partials * partial_rows_ * geometry_.cols, workers_),
      plan_.flush_subnormals, geometry_.cols, kRowGrain,
      [&](std::int64_t begin, std::int64_t end, int worker) {
        jit::cpu::Arguments arguments = origin;
        arguments.rows = end - begin;
        for (std::size_t i = 0; i < stage.sources.size(); ++i) {
          const auto [kind, index] = stage.sources[i];
          if (kind == Kind::kIntermediate && plan_.intermediates[index].axes != ir::kPerColumn)
            continue;
          arguments.operands[i].data +=
              begin * size_of(kind == Kind::kOperand ? dtype_in_code(index) : plan_.precision);
        }
        dispatcher_.invoke(executable_, code.functions[0], arguments,
                           workspace + workers_start_ + worker * scratch);
      });
}

}  // namespace rowjit::runtime
