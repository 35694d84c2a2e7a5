#include "jit/compile.hpp"

#include "ir/format.hpp"
#include "jit/schedule/stages.hpp"
#include "jit/schedule/sweeps.hpp"
#include "jit/x86/generate.hpp"
#include "jit/x86/keyed.hpp"
#include "jit/x86/select.hpp"

namespace rowjit::jit {
namespace {

void compile_keyed(const ir::Program& program, Plan& plan, std::string* report) {
  const KeyedSchedule& schedule = plan.keyed.emplace(schedule_keyed(program, plan.uniforms));
  x86::generate_key_stage(plan);
  if (schedule.has_rows()) x86::generate_row_stage(plan);
  if (report != nullptr) *report += print(plan.uniforms, program) + print(schedule);
}

}  // namespace

Plan compile(const ir::Program& program, const Variant& variant, std::string* report) {
  Plan plan;
  plan.variant = variant;
  plan.selection = ir::find_selection(program);
  if (plan.selection) {
    x86::generate_select_stage(plan);
    if (report != nullptr) *report += print(*plan.selection, program);
    return plan;
  }
  if (program.grouping() != ir::kNoNode) {
    compile_keyed(program, plan, report);
    return plan;
  }
  Staging staging = cut_into_stages(program, plan.uniforms);
  plan.handed = std::move(staging.handed);
  plan.partials = staging.partials;
  plan.temporaries = staging.temporaries;
  if (report != nullptr) *report += print(plan.uniforms, program);
  for (StageProgram& part : staging.stages) {
    Stage& stage = plan.stages.emplace_back();
    stage.across_rows = part.across_rows;
    stage.sources = std::move(part.sources);
    stage.scalar = std::move(part.scalar);
    if (stage.scalar) {
      if (report != nullptr)
        *report += formatted("stage {}: {}", plan.stages.size() - 1, print(*stage.scalar));
      continue;
    }
    // No other layout has to agree with a sum of partials, so it needs only one lane.
    const Task task = part.across_rows ? Task{{variant.isa, Layout::strided, SizeClass()}, Order()}
                                       : Task{variant, order_of(variant.isa, variant.cols)};
    const Schedule schedule = cut_into_sweeps(part.program, task);
    stage.block_columns = task.order.block_columns();
    x86::generate(part.program, schedule, task, stage, plan.code);
    if (report == nullptr) continue;
    *report += formatted("stage {}: {}, scratch of {} bytes", plan.stages.size() - 1,
                         part.across_rows ? "sums across rows" : name_of(schedule.strategy),
                         stage.scratch.fixed);
    if (stage.scratch.per_block > 0) {
      *report +=
          formatted(" and {} for every {} columns", stage.scratch.per_block, stage.block_columns);
    }
    *report += "\n" + print(schedule, part.program);
  }
  return plan;
}

}  // namespace rowjit::jit
