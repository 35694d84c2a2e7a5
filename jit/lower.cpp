// Every pass from a Program to a Plan, in order. cpu/compile.cpp and cuda/compile.cpp go on from
// the Plan, a stage at a time.
#include "jit/lower.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "ir/ordering.hpp"
#include "jit/schedule/column_sums.hpp"
#include "jit/schedule/expand.hpp"
#include "jit/schedule/fuse.hpp"
#include "jit/schedule/placement.hpp"
#include "jit/schedule/scalar_stages.hpp"

namespace rowjit::jit {

DType precision_of(const ir::Program& program) {
  const bool keyed = program.grouping() != ir::kNoNode, orders = ir::orders(program);
  const auto is_wide = [&](const ir::Operand& operand) {
    if (orders && operand.axes != ir::kPerElement) return false;
    return operand.dtype == DType::f64 && (!keyed || operand.axes != 0);
  };
  return std::ranges::any_of(program.operands, is_wide) ? DType::f64 : DType::f32;
}

Plan lower(const ir::Program& program, DType precision, Habits habits) {
  Plan plan;
  plan.precision = precision;
  plan.flush_subnormals = program.flush_subnormals && precision != DType::f64;
  if (ir::orders(program)) {
    plan.stages.emplace_back(cut_at_weights(program, precision));
    return plan;
  }
  // A ranking computes nothing, and so needs no pass.
  if (const std::optional<ir::Ranking> ranking = ir::find_ranking(program)) {
    plan.stages.emplace_back(RankStage{*ranking});
    return plan;
  }

  // Replace the primitives with forms that are stable in that precision.
  ir::Program expanded = expand(program, precision, habits);
  expanded.flush_subnormals = plan.flush_subnormals;
  // Decide which products become FMAs, before any cut, so that a value has one set of bits.
  std::vector<bool> fusible = find_fusible(expanded);

  if (program.grouping() != ir::kNoNode) {
    auto [group, segment] = cut_at_group(fuse(expanded, fusible, plan.uniforms));
    plan.stages.reserve(2);
    plan.stages.emplace_back(std::move(group));
    if (segment) plan.stages.emplace_back(std::move(*segment));
    return plan;
  }

  // Decide which values need f64 or integers, and move those to scalar stages.
  const std::vector<Placement> placements = place_values(expanded);
  for (Section& section :
       cut_at_scalar_stages(std::move(expanded), std::move(fusible), placements, habits, plan)) {
    if (auto* const scalar = std::get_if<ScalarStage>(&section)) {
      plan.stages.emplace_back(std::move(*scalar));
      continue;
    }
    const VectorSection& vector = std::get<VectorSection>(section);
    // Form the FMAs and hoist what depends on no tensor. Nothing after this changes rounding.
    const ir::Program fused = fuse(vector.program, vector.fusible, plan.uniforms);
    // A sum for each column ends a stage, and the next one adds up its partial sums.
    cut_at_column_sums(fused, vector.sources, plan);
  }
  return plan;
}

std::string print(const Plan& plan, std::size_t number, const ir::Program& program) {
  struct Printer {
    const ir::Program& whole;
    std::string title;

    std::string operator()(const SweepStage&) const { return title; }
    std::string operator()(const ScalarStage& scalar) const { return title + print(scalar); }
    std::string operator()(const GroupStage& group) const { return title + print(group); }
    std::string operator()(const SegmentStage& segment) const { return title + print(segment); }
    std::string operator()(const RankStage& rank) const { return ir::print(rank, whole); }
    std::string operator()(const OrderStage& order) const { return title + print(order); }
  };
  return std::visit(Printer{program, formatted("stage {}: ", number)}, plan.stages[number]);
}

}  // namespace rowjit::jit
