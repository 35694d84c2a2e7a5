#include "runtime/cuda/launch/scalar.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <span>
#include <utility>

#include "runtime/call/shapes.hpp"
#include "runtime/cuda/faults.hpp"
#include "runtime/cuda/launch/kernel.hpp"

namespace rowjit::runtime::cuda {
namespace {

using jit::divide_up;
using jit::cuda::Dimension;
using jit::cuda::Job;
using jit::cuda::kMostParts;
using jit::cuda::kScalarThreads;
using jit::cuda::Plan;
using jit::cuda::ScalarCall;
using jit::cuda::ScalarOperand;
using jit::cuda::ScalarState;
using jit::cuda::StageCode;

constexpr std::int64_t kStateBytes = jit::padded(sizeof(ScalarState));
// Enough to fill a large GPU. More would only wait for the counters.
constexpr std::int64_t kMostJobBlocks = 2048;

int blocks_for(std::int64_t threads, std::int64_t most) {
  return static_cast<int>(std::clamp<std::int64_t>(divide_up(threads, kScalarThreads), 1, most));
}

/// After Granlund and Montgomery: the quotient is exact for every position below 2^63.
void set_reciprocal(Dimension& dimension) {
  if (dimension.extent < 2) return;  // Then it is empty, and nothing is divided.
  const auto extent = static_cast<std::uint64_t>(dimension.extent);
  dimension.shift = static_cast<int>(std::bit_width(extent - 1)) - 1;
  dimension.reciprocal = static_cast<std::uint64_t>(
      ((__uint128_t{1} << (64 + dimension.shift)) + extent - 1) / extent);
}

/// Gives each job its blocks, and gives their number.
int place_jobs(const StageCode& code, ScalarCall& arguments) {
  int end = 0, waits_for = 0;
  for (std::size_t i = 0; i < code.jobs.size(); ++i) {
    const Job& job = code.jobs[i];
    if (i > 0 && job.phase != code.jobs[i - 1].phase) waits_for = end;
    const auto lanes = std::clamp<std::int64_t>(arguments.counts[job.reduced], 1, 32);
    const int lane_bits = static_cast<int>(std::bit_width(static_cast<unsigned>(lanes - 1)));
    end += job.kind == Job::Kind::kStores
               ? blocks_for(arguments.counts[job.kept] << lane_bits, kMostJobBlocks)
               : arguments.parts[job.kept | job.reduced];
    arguments.jobs[i] = {end, waits_for, lane_bits};
  }
  return end;
}

}  // namespace

std::int64_t scalar_state_bytes(const Plan& plan) {
  const bool counts = std::ranges::any_of(plan.stage_code, &StageCode::clears_counters);
  if (!plan.expects && !counts && plan.totals.empty()) return 0;
  return kStateBytes + std::ssize(plan.totals) * kMostParts * std::int64_t{sizeof(double)};
}

ScalarLaunch::ScalarLaunch(const Plan& plan, const Call& call, const Checked& checked,
                           const Geometry& geometry, const IntermediateMemory& intermediates,
                           CUdeviceptr memory, const Scope& scope)
    : plan_(plan),
      call_(call),
      geometry_(geometry),
      intermediates_(intermediates),
      memory_(memory),
      scope_(scope) {
  if (plan.find<jit::ScalarStage>() == nullptr) return;
  const ir::Binding& whole = whole_.emplace(runtime::bind(call, checked));
  ScalarCall& arguments = parameter_.call;
  arguments.scalars = whole.scalars;
  for (std::size_t axes = 0; axes < arguments.counts.size(); ++axes) {
    arguments.counts[axes] = whole.count(static_cast<ir::AxisSet>(axes));
    arguments.parts[axes] = blocks_for(divide_up(arguments.counts[axes], 2), kMostParts);
  }
  arguments.state = memory + intermediates.bytes();
  arguments.totals = arguments.state + kStateBytes;
  arguments.fault = plan.expects ? fault_record(scope) : 0;
  arguments.checks = plan.expects ? arguments.parts[plan.stage_code[0].jobs[0].kept] : 0;
  arguments.counted = 0;
  // Without rows or columns, a sweep kernel may not run.
  const auto clears_in_sweeps = [](const StageCode& code) {
    return code.clears_counters && code.jobs.empty();
  };
  if ((geometry.rows == 0 || geometry.cols == 0) &&
      std::ranges::any_of(plan.stage_code, clears_in_sweeps)) {
    driver().cuMemsetD32Async(arguments.state, 0, sizeof(ScalarState) / 4, scope.stream());
  }
}

void ScalarLaunch::describe_state(jit::cuda::SweepCall& call) const {
  call.state = whole_ ? parameter_.call.state : 0;
  call.checks = whole_ ? parameter_.call.checks : 0;
}

void ScalarLaunch::run(std::size_t number, const Module& module) {
  const StageCode& code = plan_.stage_code[number];
  bind(std::get<jit::ScalarStage>(plan_.stages[number]), *whole_, code.is_in_next);
  if (code.is_in_next) return;
  const int blocks = place_jobs(code, parameter_.call);
  KernelLaunch{module.functions[number][0], scope_.stream(), &parameter_, kScalarThreads}.run(
      blocks);
  if (code.has_phases()) parameter_.call.counted += blocks;
}

// The dimensions of the rows come first, the innermost ahead. Each costs a thread a turn of a loop,
// so neighbours are merged where all operands allow that.
void ScalarLaunch::bind(const jit::ScalarStage& stage, const ir::Binding& whole,
                        bool as_rows_are_run) {
  const ir::AxisSet rows = stage.program.row_axes();
  const ir::Binding::PerDimension row_numbers =
      as_rows_are_run ? intermediates_.strides(rows, whole, geometry_) : whole.dense_strides(rows);
  std::array<int, ir::kMaxDimensions> all = {};
  std::size_t rank = 0;
  for (int d = 0; d < whole.rank; ++d) {
    if (whole.extents[d] != 1) all[rank++] = d;
  }
  const std::span order(all.data(), rank);
  std::ranges::sort(order, {}, [&](int d) {
    return std::pair(whole.has(rows, d) ? row_numbers[d] : std::numeric_limits<std::int64_t>::max(),
                     -d);
  });

  const std::span operands(parameter_.operands.data(), stage.sources.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const auto [kind, index] = stage.sources[i];
    const bool is_given = kind == jit::Source::Kind::kOperand;
    const ir::Binding::PerDimension strides =
        is_given ? whole.operands[index].strides
                 : intermediates_.strides(plan_.intermediates[index].axes, whole, geometry_);
    operands[i].data = is_given ? reinterpret_cast<std::uintptr_t>(whole.operands[index].data)
                                : memory_ + intermediates_.offset(index);
    operands[i].name = is_given ? fault_name(call_, parameter_of(call_, index)) : 0;
    std::ranges::transform(order, operands[i].strides.begin(), [&](int d) {
      return strides[d] * size_of(stage.program.operands[i].dtype);
    });
  }

  auto& dimensions = parameter_.call.dimensions;
  std::size_t count = 0;
  for (std::size_t from = 0; from < rank; ++from) {
    const int d = order[from], axis = whole.axes[d];
    const std::int64_t index_stride = whole.dense_strides(1U << axis)[d];
    const auto continues = [&](const Dimension& last) {
      return last.axis == axis && index_stride == last.index_stride * last.extent &&
             std::ranges::all_of(operands, [&](const ScalarOperand& operand) {
               return operand.strides[from] == operand.strides[count - 1] * last.extent;
             });
    };
    if (count > 0 && continues(dimensions[count - 1])) {
      dimensions[count - 1].extent *= whole.extents[d];
      continue;
    }
    for (ScalarOperand& operand : operands) operand.strides[count] = operand.strides[from];
    dimensions[count++] = {whole.extents[d], index_stride, 0, 0, axis};
  }
  std::ranges::for_each(std::span(dimensions).first(count), set_reciprocal);
}

}  // namespace rowjit::runtime::cuda
