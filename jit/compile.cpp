#include "jit/compile.hpp"

#include "base/format.hpp"
#include "jit/schedule/stages.hpp"
#include "jit/schedule/sweeps.hpp"
#include "jit/schedule/unsupported.hpp"
#include "jit/x86/generate.hpp"
#include "jit/x86/keyed.hpp"
#include "jit/x86/select.hpp"

namespace rowjit::jit {
namespace {

/// All of the Plan but what code generation adds. Gives the Programs of its stages, if it has such.
std::vector<StageProgram> outline(const ir::Program& program, Plan& plan) {
  std::vector<StageProgram> parts = cut_into_stages(program, plan);
  if (plan.partials > 0 && plan.variant.layout == Layout::strided)
    unsupported("sums for each column in the strided layout");
  for (StageProgram& part : parts) {
    Stage& stage = plan.stages.emplace_back();
    std::swap<StageOutline>(stage, part);
    if (stage.scalar) stage.passes = ir::plan_passes(stage.scalar->program);
  }
  return parts;
}

void generate_stage(const ir::Program& program, Stage& stage, Plan& plan, std::string* report) {
  Variant variant = plan.variant;
  // Rows that fill at most half a vector run faster on AVX2's, and get the same bits.
  if (!stage.across_rows && variant.layout == Layout::contiguous &&
      variant.cols.max <= lanes_of(Isa::avx2))
    variant.isa = Isa::avx2;
  // No other layout has to agree with a sum of partials, so it needs only one lane.
  const Task task = stage.across_rows ? Task{{variant.isa, Layout::strided, SizeClass()}, Order()}
                                      : Task{variant, order_of(variant.isa, variant.cols)};
  const Schedule schedule = cut_into_sweeps(program, task);
  stage.block_columns = task.order.block_columns();
  x86::generate(program, schedule, task, stage, plan.code);
  if (report == nullptr) return;
  *report += formatted("{}, scratch of {} bytes",
                       stage.across_rows ? "sums across rows" : name_of(schedule.strategy),
                       stage.scratch.fixed);
  if (stage.scratch.per_block > 0)
    *report +=
        formatted(" and {} for every {} columns", stage.scratch.per_block, stage.block_columns);
  *report += "\n" + print(schedule, program);
}

[[noreturn]] void refuse_code() {
  throw Error(ErrorCode::io_error, "its code does not fit its descriptor");
}

}  // namespace

Plan compile(const ir::Program& program, const Variant& variant, std::string* report) {
  Plan plan;
  plan.variant = variant;
  const std::vector<StageProgram> parts = outline(program, plan);
  if (report != nullptr) *report += print(plan, program);
  if (plan.selection) {
    x86::generate_select_stage(plan);
  } else if (plan.keyed) {
    x86::generate_key_stage(plan);
    if (plan.keyed->has_rows()) x86::generate_row_stage(plan);
  }
  for (std::size_t number = 0; number < parts.size(); ++number) {
    Stage& stage = plan.stages[number];
    if (report != nullptr)
      *report += formatted("stage {}: {}", number, stage.scalar ? print(*stage.scalar) : "");
    if (!stage.scalar) generate_stage(parts[number].program, stage, plan, report);
  }
  return plan;
}

std::string save_code(const Plan& plan) {
  std::string saved;
  const auto put = [&](std::uint64_t number) {
    saved.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  put(plan.stages.size());
  for (const Stage& stage : plan.stages) {
    put(stage.scratch.fixed), put(stage.scratch.per_block), put(stage.block_columns);
    put(stage.functions.size());
    for (const auto [start, entry, end, frame_bytes] : stage.functions)
      put(start), put(entry), put(end), put(frame_bytes);
  }
  return saved.append(plan.code.begin(), plan.code.end());
}

Plan restore(const ir::Program& program, const Variant& variant, std::string_view saved) {
  const auto take = [&](std::uint64_t most) {
    std::uint64_t number = 0;
    if (saved.copy(reinterpret_cast<char*>(&number), sizeof number) < sizeof number ||
        number > most)
      refuse_code();
    saved.remove_prefix(sizeof number);
    return number;
  };
  constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 40, kMostColumns = 1 << 20;
  Plan plan;
  plan.variant = variant;
  outline(program, plan);
  if (plan.selection || plan.keyed)
    plan.stages.resize(plan.keyed && plan.keyed->has_rows() ? 2 : 1);
  if (take(plan.stages.size()) != plan.stages.size()) refuse_code();
  std::size_t code_bytes = 0;
  for (Stage& stage : plan.stages) {
    stage.scratch.fixed = static_cast<std::int64_t>(take(kMostBytes));
    stage.scratch.per_block = static_cast<std::int64_t>(take(kMostBytes));
    stage.block_columns = static_cast<int>(take(kMostColumns));
    stage.functions.resize(take(saved.size()));
    if (stage.functions.empty() != stage.scalar.has_value()) refuse_code();
    for (auto& [start, entry, end, frame_bytes] : stage.functions) {
      start = take(kMostBytes), entry = take(kMostBytes), code_bytes = end = take(kMostBytes);
      frame_bytes = take(kMostBytes);
    }
  }
  if (code_bytes != saved.size()) refuse_code();
  plan.code.assign(saved.begin(), saved.end());
  return plan;
}

}  // namespace rowjit::jit
