#include "runtime/cuda/launch/scalar.hpp"

#include <algorithm>
#include <bit>

#include "jit/cuda/arguments.hpp"
#include "jit/cuda/scalar.hpp"
#include "runtime/cuda/faults.hpp"
#include "runtime/cuda/launch/kernel.hpp"

namespace rowjit::runtime::cuda {
namespace {

using jit::divide_up;
using jit::cuda::Plan;

constexpr int kWarp = 32;
constexpr std::int64_t kTermsPerWarp = 128;

/// The word that stops the Plan, and a count of arrivals for each stage.
std::int64_t words_of(const Plan& plan) { return 1 + std::ssize(plan.stages); }

/// How many totals several warps may share.
std::int64_t shared_totals(const jit::Stage& stage) {
  const auto* const scalar = std::get_if<jit::ScalarStage>(&stage);
  return scalar != nullptr && scalar->kept == 0 ? scalar->program.reductions() : 0;
}

}  // namespace

std::int64_t scalar_state_bytes(const Plan& plan) {
  std::int64_t totals = 0;
  for (const jit::Stage& stage : plan.stages) totals = std::max(totals, shared_totals(stage));
  if (totals == 0 && !plan.expects) return 0;
  return jit::padded(4 * words_of(plan)) + 8 * totals * jit::cuda::kMostScalarWarps;
}

void clear_scalar_state(const Plan& plan, std::int64_t rows, std::int64_t cols, CUdeviceptr state,
                        CUstream stream) {
  if (plan.expects || (scalar_state_bytes(plan) > 0 && std::max(rows, cols) > kTermsPerWarp))
    driver().cuMemsetD32Async(state, 0, words_of(plan), stream);
}

void launch_scalar_stage(const Plan& plan, std::size_t number, CUfunction function,
                         const Call& call, const ir::Binding& binding, CUdeviceptr state,
                         const Scope& scope) {
  const auto& [program, sources, kept, reduced] = std::get<jit::ScalarStage>(plan.stages[number]);
  if (binding.count(kept) == 0) return;
  jit::cuda::ScalarArguments<jit::kMaxStageOperands> parameter;
  jit::cuda::ScalarCall& arguments = parameter.call;
  arguments.extents = binding.extents;
  arguments.axes = binding.axes;
  arguments.rank = binding.rank;
  arguments.scalars = binding.scalars;
  for (int axis = 0; axis < ir::kMaxAxes; ++axis)
    arguments.axis_extents[axis] = binding.count(1U << axis);
  arguments.stopped = state;
  arguments.arrivals = state + 4 * (1 + number);
  arguments.partials = state + jit::padded(4 * words_of(plan));
  arguments.fault = plan.expects ? fault_record(scope) : 0;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    auto& [data, strides, name] = parameter.operands[i];
    data = reinterpret_cast<std::uintptr_t>(binding.operands[i].data);
    std::ranges::transform(binding.operands[i].strides, strides.begin(), [&](std::int64_t stride) {
      return stride * size_of(program.operands[i].dtype);
    });
    const auto [kind, index] = sources[i];
    name = kind == jit::Source::Kind::kOperand ? fault_name(call, parameter_of(call, index)) : 0;
  }
  const std::int64_t terms = binding.count(reduced);
  arguments.lanes =
      static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(terms, kWarp))));
  arguments.warps = static_cast<int>(std::clamp<std::int64_t>(
      kept == 0 ? divide_up(terms, kTermsPerWarp) : 1, 1, jit::cuda::kMostScalarWarps));
  const std::int64_t blocks =
      divide_up(binding.count(kept) * arguments.lanes * arguments.warps, jit::cuda::kScalarThreads);
  check_grid(blocks, binding.count(kept));
  KernelLaunch{function, scope.stream(), &parameter, jit::cuda::kScalarThreads}.run(blocks);
}

}  // namespace rowjit::runtime::cuda
