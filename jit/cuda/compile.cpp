#include <algorithm>

#include "base/format.hpp"
#include "jit/cuda/arguments.hpp"
#include "jit/cuda/jobs.hpp"
#include "jit/cuda/keyed.hpp"
#include "jit/cuda/order.hpp"
#include "jit/cuda/plan.hpp"
#include "jit/cuda/prelude.hpp"
#include "jit/cuda/printer.hpp"
#include "jit/cuda/rank.hpp"
#include "jit/cuda/scalar.hpp"
#include "jit/cuda/sweep_code.hpp"
#include "jit/lower.hpp"
#include "jit/schedule/empty_rows.hpp"

namespace rowjit::jit::cuda {
namespace {

int count_row_values(const ir::Program& program) {
  const int reductions = program.reductions();
  if (reductions == 0) return 0;
  return reductions + std::ranges::count(program.operands, ir::kPerRow, &ir::Operand::axes);
}

/// The threads that must fit on a multiprocessor, and so share its 65,536 registers. Given a limit,
/// the compiler uses all of it. Left alone, it takes fewer registers, and may spill to save some.
/// So it is left alone only where threads load so little that many are needed.
int resident_threads(const StageCode& stage, Access access) {
  if (stage.sums > 0) return kResidentThreads;
  const Tiling& tiling = stage.tiling;
  const bool aligned = access == Access::kAligned;
  if (tiling.strided) {
    // The values of a chunk's rows may need more, and so do addresses and masks for each element.
    const bool fits =
        aligned && stage.row_values * tiling.width < 48 && !(tiling.streamed && tiling.is_heavy);
    return fits ? 512 : std::max(tiling.class_threads, 256);
  }
  const bool has_few_values = stage.row_values < 10;
  if (aligned) return tiling.streamed || tiling.is_heavy || !has_few_values ? kResidentThreads : 0;
  const bool fits = has_few_values && !(tiling.is_heavy && tiling.width == 8);
  return fits ? 512 : std::max(tiling.class_threads, 384);
}

std::vector<Kernel> list_kernels(const StageCode& stage, bool across_rows, Layout layout,
                                 std::size_t number) {
  std::vector<Kernel> kernels;
  const auto add = [&](Access access, std::string_view suffix) {
    kernels.push_back({formatted("rowjit_stage{}_{}", number, suffix), access,
                       resident_threads(stage, access) / stage.tiling.class_threads});
  };
  const Tiling& tiling = stage.tiling;
  if (across_rows) {
    add(Access::kUnaligned, "sums");
  } else if (layout == Layout::general) {
    add(Access::kGeneral, "general");
  } else {
    if (tiling.strided || !tiling.cols.exact() || tiling.cols.max % tiling.width == 0) {
      add(Access::kAligned, "aligned");
    }
    add(Access::kUnaligned, "unaligned");
  }
  return kernels;
}

void plan_stage(const ir::Program& whole, const SweepStage& part, const Variant& variant,
                StageCode& stage) {
  stage.sums = static_cast<int>(
      std::ranges::count(part.program.nodes, ir::Opcode::kAccumulate, &ir::Node::opcode));
  stage.may_split = !part.across_rows;
  stage.row_values = count_row_values(part.program);

  stage.tiling = part.across_rows ? tile_partials() : tile_rows(whole, variant, stage.sums > 0);
}

/// The passes from each kind of stage to its kernels and their source.
struct StageCompiler {
  const ir::Program& whole;
  Plan& plan;
  std::size_t number;
  std::string* report;
  StageCode& code = plan.stage_code[number];

  void operator()(const SweepStage& stage) const {
    plan_stage(whole, stage, plan.variant, code);
    code.kernels = list_kernels(code, stage.across_rows, plan.variant.layout, number);
    const Schedule schedule = cut_into_sweeps(stage.program, Keeping{!code.tiling.streamed});
    describe_sweeps(stage.program, schedule, code);
    const std::string title =
        (stage.across_rows ? "sums across rows; " : "") + describe(code.tiling) + "\n";
    plan.source +=
        formatted("// stage {}: {}", number, title) + print_stage(stage, schedule, code, number);
    if (report != nullptr) *report += title + print(schedule, stage.program);
  }

  void operator()(const ScalarStage& stage) const {
    code.tiling.threads = kScalarThreads;
    // Without a number of blocks, the compiler would spill to save a few registers.
    if (!code.is_in_next)
      code.kernels = {{formatted("rowjit_stage{}_scalar", number), Access::kGeneral, 2}};
    plan.source += formatted("// stage {}: row values, in f64\n", number) +
                   print_scalar_stage(stage, code, plan.totals);
    if (report != nullptr) *report += describe_jobs(code);
  }

  void operator()(const GroupStage&) const { plan.source += generate_group(plan, code); }
  void operator()(const SegmentStage&) const { plan.source += generate_segment(plan, code); }
  void operator()(const RankStage&) const { plan.source += generate_rank(plan, code); }
  void operator()(const OrderStage& stage) const {
    plan.expects = true;
    plan.source += generate_order(stage, code);
  }
};

/// A streamed row is read again for each sweep. One in registers has room to keep each exp.
Totals totals_for(const ir::Program& program, const Variant& variant) {
  const bool streamed =
      program.grouping() == ir::kNoNode && tile_rows(program, variant, false).streamed;
  return streamed ? Totals::kBesideTop : Totals::kAfterTop;
}

/// The files of prelude/ that its stages need.
std::string prelude_of(const Plan& plan) {
  std::string text(kCommonPrelude);
  if (plan.find<RankStage>() != nullptr) return text.append(kRankPrelude);
  if (plan.find<GroupStage>() != nullptr) return text.append(kKeyedPrelude);
  if (plan.find<OrderStage>() != nullptr) return text.append(kOrderPrelude);
  text += kSweepPrelude;
  if (plan.variant.adds_terms) text += kTermsPrelude;
  if (plan.find<ScalarStage>() != nullptr) text += kScalarPrelude;
  return text;
}

}  // namespace

Plan compile(const ir::Program& program, const Variant& variant, std::string* report) {
  const bool has_empty_rows = variant.cols.max == 0 && program.grouping() == ir::kNoNode &&
                              ir::index_of(program.nodes, ir::Form::kRanked, &ir::Node::form) < 0;
  Plan plan = {has_empty_rows ? lower(for_empty_rows(program))
                              : lower(program, DType::f32, {totals_for(program, variant)}),
               variant,
               {},
               false,
               {},
               {}};
  // Only threads that run along the rows keep sums for their columns.
  if (variant.layout == Layout::strided && plan.partials > 0) {
    Variant general = variant;
    general.layout = Layout::general;
    return compile(program, general, report);
  }
  regroup_scalar_stages(plan);
  plan.options = {"--std=c++17", "--fmad=false"};
  if (program.flush_subnormals) plan.options.emplace_back("--ftz=true");
  plan.source = "// Generated by rowjit. Compile with";
  for (const std::string& option : plan.options) plan.source += " " + option;
  plan.source += "\n\n" + prelude_of(plan);

  if (report != nullptr) *report += print(plan.uniforms, program);
  for (std::size_t number = 0; number < plan.stages.size(); ++number) {
    if (report != nullptr) *report += print(plan, number, program);
    std::visit(StageCompiler{program, plan, number, report}, plan.stages[number]);
  }
  return plan;
}

}  // namespace rowjit::jit::cuda
