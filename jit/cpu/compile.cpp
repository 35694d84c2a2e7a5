#include "jit/cpu/compile.hpp"

#include "base/format.hpp"
#include "jit/cpu/group.hpp"
#include "jit/cpu/rank.hpp"
#include "jit/cpu/segment.hpp"
#include "jit/cpu/sweep/strategies.hpp"
#include "jit/cpu/vector/allocator.hpp"
#include "jit/cpu/x86/emit.hpp"
#include "jit/lower.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit::cpu {
namespace {

/// All of the Plan but what code generation adds.
Plan plan_without_code(const ir::Program& program, const Variant& variant) {
  Plan plan = {lower(program, precision_of(program)), variant, {}, {}};
  if (plan.partials > 0 && variant.layout == Layout::strided)
    unsupported("sums for each column in the strided layout");
  plan.stage_code.resize(plan.stages.size());
  plan.turns = find_turns(plan);
  return plan;
}

SweepVariant variant_for(const SweepStage& stage, Variant variant, DType lane) {
  // No other layout has to agree with a sum of partials, so it needs only one lane.
  if (stage.across_rows) return {{variant.isa, Layout::strided, SizeClass()}, Order(), lane};
  if (variant.layout == Layout::contiguous)
    variant.isa = isa_for_dense_rows(variant.isa, lane, variant.cols.max);
  return {variant, order_of(variant.isa, variant.cols, lane), lane};
}

/// The passes from each kind of stage to machine code.
struct StageCompiler {
  Plan& plan;
  StageCode& result;
  std::string* report;

  void operator()(const SweepStage& stage) const {
    const ir::Program& program = stage.program;
    const SweepVariant variant = variant_for(stage, plan.variant, plan.precision);
    const Schedule schedule = cut_into_sweeps(program, keeping_for(program, variant));
    const Strategy strategy = choose_strategy(program, schedule, variant);
    StageContext context = {program, schedule, variant};
    switch (strategy) {
      case Strategy::kNarrow:
        assemble(lower_narrow(context));
        break;
      case Strategy::kMedium:
        assemble(lower_medium(context));
        break;
      case Strategy::kLong:
        for (Function& function : lower_long(context)) assemble(std::move(function));
        break;
      case Strategy::kStrided:
        assemble(lower_strided(context));
        break;
    }
    result.scratch = context.scratch;
    result.block_columns = variant.order.block_columns();

    if (report == nullptr) return;
    *report +=
        formatted("{}, scratch of {} bytes",
                  stage.across_rows ? "sums across rows" : name_of(strategy), result.scratch.fixed);
    if (result.scratch.per_block > 0)
      *report +=
          formatted(" and {} for every {} columns", result.scratch.per_block, result.block_columns);
    *report += "\n" + print(schedule, program);
  }

  void operator()(const ScalarStage& stage) const {
    std::vector<ir::Program> programs;
    result.scalar = lower_scalar(stage, plan.precision, programs);
    const Variant block = {plan.variant.isa, Layout::contiguous, {1, kScalarBlock}};
    const SweepVariant variant = {block, order_of(block.isa, block.cols, DType::f64), DType::f64};
    for (const ir::Program& program : programs) {
      const Schedule schedule = cut_into_sweeps(program, {.allowed = false});
      StageContext context = {program, schedule, variant};
      assemble(lower_medium(context));
    }
  }

  void operator()(const GroupStage& stage) const {
    result.functions = x86::emit_group(stage, plan.code);
  }

  void operator()(const SegmentStage& stage) const {
    for (const SegmentFunction function : {kSumChains, kUpdate, kUpdateFromSums})
      assemble(
          lower_segment(*plan.find<GroupStage>(), stage, plan.variant, plan.precision, function));
  }

  void operator()(const RankStage& stage) const {
    for (std::size_t function = 0; function < kRankFunctionNames.size(); ++function)
      assemble(lower_rank(stage, plan.variant, static_cast<RankFunction>(function)));
  }

  void assemble(Function function) const {
    allocate_registers(function);
    switch (function.target.isa) {
      case Isa::avx2:
        return result.functions.push_back(x86::emit_avx2(function, plan.code));
      case Isa::avx512:
        return result.functions.push_back(x86::emit_avx512(function, plan.code));
      case Isa::portable:
        unsupported("for the portable back end");
    }
  }
};

struct FunctionNamer {
  std::size_t function, count;

  std::string operator()(const SweepStage&) const {
    return count == 1 ? "" : formatted("{}{}", function % 2 == 0 ? "step" : "sweep", function / 2);
  }
  std::string operator()(const ScalarStage&) const { return formatted("task{}", function); }
  std::string operator()(const GroupStage&) const { return kKeyFunctionNames[function]; }
  std::string operator()(const SegmentStage&) const { return kSegmentFunctionNames[function]; }
  std::string operator()(const RankStage&) const { return kRankFunctionNames[function]; }
};

[[noreturn]] void refuse_code() {
  throw Error(ErrorCode::io_error, "its code does not fit its descriptor");
}

}  // namespace

Plan compile(const ir::Program& program, const Variant& variant, std::string* report) {
  Plan plan = plan_without_code(program, variant);
  if (report != nullptr) *report += print(plan.uniforms, program);
  for (std::size_t number = 0; number < plan.stages.size(); ++number) {
    if (report != nullptr) *report += print(plan, number, program);
    std::visit(StageCompiler{plan, plan.stage_code[number], report}, plan.stages[number]);
  }
  return plan;
}

std::string function_name(const Plan& plan, std::size_t stage, std::size_t function) {
  const std::string name = std::visit(
      FunctionNamer{function, plan.stage_code[stage].functions.size()}, plan.stages[stage]);
  return formatted("stage{}{}{}", stage, name.empty() ? "" : "_", name);
}

std::string save_code(const Plan& plan) {
  std::string saved;
  const auto put = [&](std::uint64_t number) {
    saved.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  put(plan.stages.size());
  for (const StageCode& stage : plan.stage_code) {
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
  Plan plan = plan_without_code(program, variant);
  if (take(plan.stages.size()) != plan.stages.size()) refuse_code();
  std::size_t code_bytes = 0;
  for (std::size_t number = 0; number < plan.stages.size(); ++number) {
    StageCode& stage = plan.stage_code[number];
    stage.scratch.fixed = static_cast<std::int64_t>(take(kMostBytes));
    stage.scratch.per_block = static_cast<std::int64_t>(take(kMostBytes));
    stage.block_columns = static_cast<int>(take(kMostColumns));
    stage.functions.resize(take(saved.size()));
    if (const auto* const scalar = std::get_if<ScalarStage>(&plan.stages[number])) {
      std::vector<ir::Program> programs;
      stage.scalar = lower_scalar(*scalar, plan.precision, programs);
      if (stage.functions.size() != programs.size()) refuse_code();
    } else if (stage.functions.empty()) {
      refuse_code();
    }
    for (auto& [start, entry, end, frame_bytes] : stage.functions) {
      start = take(kMostBytes), entry = take(kMostBytes), code_bytes = end = take(kMostBytes);
      frame_bytes = take(kMostBytes);
    }
  }
  if (code_bytes != saved.size()) refuse_code();
  plan.code.assign(saved.begin(), saved.end());
  return plan;
}

}  // namespace rowjit::jit::cpu
