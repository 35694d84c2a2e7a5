#include "runtime/cuda/launch/order.hpp"

#include <algorithm>

#include "runtime/call/shapes.hpp"
#include "runtime/cuda/faults.hpp"
#include "runtime/cuda/launch/kernel.hpp"

namespace rowjit::runtime::cuda {
namespace {

constexpr std::int64_t kOrderWarps = jit::cuda::kOrderThreads / 32;
// A kernel counts within a row in an int.
constexpr std::int64_t kLongestOrderedRow = 1 << 30;

}  // namespace

OrderLaunch::OrderLaunch(const jit::OrderStage& stage, const Call& call, const Checked& checked,
                         const Scope& scope)
    : stage_(stage),
      call_(call),
      checked_(checked),
      scope_(scope),
      blocks_(std::min<std::int64_t>(checked.rows, scope.properties().multiprocessors)),
      stretch_(8 * jit::divide_up(checked.cols, 8 * kOrderWarps)),
      room_(blocks_ * kOrderWarps * stretch_),
      fault_bytes_(jit::padded(blocks_ * std::int64_t{sizeof(jit::cuda::Fault)})) {
  if (checked.cols <= kLongestOrderedRow) return;
  throw Failure(ErrorCode::unsupported,
                formatted("expected rows of at most 2^30 elements, got {}", checked.cols));
}

void OrderLaunch::run(const Module& module, CUdeviceptr workspace) const {
  if (blocks_ == 0) return;
  const ir::Binding binding = bind(call_, checked_);
  const std::vector<ir::Operand>& operands = stage_.program.operands;
  jit::cuda::OrderArguments arguments = {.operands = {},
                                         .extents = {1},
                                         .scalars = binding.scalars,
                                         .rows = checked_.rows,
                                         .step = 0,
                                         .packed = workspace + fault_bytes_ + 4 * room_,
                                         .columns = workspace + fault_bytes_,
                                         .faults = workspace,
                                         .fault = fault_record(scope_),
                                         .rank = 1,
                                         .key = stage_.key,
                                         .cols = static_cast<int>(checked_.cols),
                                         .stretch = static_cast<int>(stretch_),
                                         .blocks = static_cast<int>(blocks_)};
  for (int i = 0; i < std::ssize(operands); ++i) {
    arguments.operands[i].data = reinterpret_cast<std::uintptr_t>(binding.operands[i].data);
    arguments.operands[i].name = fault_name(call_, parameter_of(call_, i));
  }
  for (int d = binding.rank - 1; d >= 0; --d) {
    const auto stride = [&](int i) {
      return binding.operands[i].strides[d] * size_of(operands[i].dtype);
    };
    if (binding.has(ir::kPerColumn, d)) {
      arguments.step = stride(stage_.key);
      continue;
    }
    ir::add_axis(arguments.rank, arguments.extents, binding.extents[d], [&](auto set_stride) {
      for (int i = 0; i < std::ssize(operands); ++i)
        set_stride(arguments.operands[i].strides, stride(i));
    });
  }
  const std::vector<CUfunction>& kernels = module.functions[0];
  KernelLaunch{kernels[jit::cuda::kOrderRows], scope_.stream(), &arguments,
               jit::cuda::kOrderThreads}
      .run(blocks_);
  KernelLaunch{kernels[jit::cuda::kReportFault], scope_.stream(), &arguments, 32}.run(1);
}

}  // namespace rowjit::runtime::cuda
