#include "jit/cpu/compile.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "jit/cpu/group.hpp"
#include "jit/cpu/order.hpp"
#include "jit/cpu/rank.hpp"
#include "jit/cpu/segment.hpp"
#include "jit/cpu/sweep/strategies.hpp"
#include "jit/cpu/vector/allocator.hpp"
#include "jit/cpu/x86/emit.hpp"
#include "jit/lower.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit::cpu {
namespace {

/// The same for all lengths of a class, so that its workspace serves their exact kernels.
Habits habits_of(const Variant& variant) {
  const bool strided = variant.layout == Layout::strided;
  const std::int64_t lanes = lanes_of(variant.isa);
  // With a row in each lane, a pick takes five instructions for each column of a vector of rows.
  return {.skips = !strided && variant.cols.max > kGroupVectors * lanes,
          .sweeps_pick = strided && variant.cols.max <= kGroupVectors * lanes};
}

/// Threads that share rows which lie side by side each read a short piece of every column. So they
/// share the columns, if those are many and each can be computed alone.
bool takes_runs(const SweepStage& stage, const Variant& variant) {
  const auto needs_whole_row = [](const ir::Node& node) {
    return node.form() == ir::Form::kReduction || node.form() == ir::Form::kPositional ||
           (node.form() == ir::Form::kEffect && node.varies != ir::kPerElement);
  };
  return variant.layout == Layout::strided && !stage.across_rows &&
         variant.cols.min > kNarrowVectors * lanes_of(variant.isa) &&
         std::ranges::none_of(stage.program.nodes, needs_whole_row);
}

/// All of the Plan but what code generation adds.
Plan plan_without_code(const ir::Program& program, const Variant& variant) {
  Plan plan = {lower(program, precision_of(program), habits_of(variant)), variant, {}, {}};
  if (plan.partials > 0 && variant.layout == Layout::strided)
    unsupported("sums for each column in the strided layout");
  plan.stage_code.resize(plan.stages.size());
  for (std::size_t number = 0; number < plan.stages.size(); ++number) {
    if (const auto* const sweeps = std::get_if<SweepStage>(&plan.stages[number]))
      plan.stage_code[number].takes_runs = takes_runs(*sweeps, variant);
  }
  plan.slicing = find_slicing(plan);
  return plan;
}

SweepVariant variant_for(const SweepStage& stage, Variant variant, DType lane) {
  // No other layout has to agree with a sum of partials, so it needs only one lane.
  if (stage.across_rows) return {{variant.isa, Layout::strided, SizeClass()}, Order(), lane};
  if (takes_runs(stage, variant)) variant.cols = {kLeastRunColumns, kAnyLength};
  if (variant.layout == Layout::contiguous)
    variant.isa = isa_for_dense_rows(variant.isa, lane, variant.cols.max);
  return {variant, order_of(variant.isa, variant.cols, lane), lane};
}

/// Sets `code.scalar`.
std::vector<ScalarFunction> lower_scalar_of(const Plan& plan, const ScalarStage& stage,
                                            StageCode& code) {
  // Beside longer rows, a scalar stage costs too little to repay the compile of more functions.
  const bool narrow = plan.variant.cols.max <= kNarrowVectors * lanes_of(plan.variant.isa);
  std::vector<ScalarFunction> functions;
  code.scalar = lower_scalar(stage, plan.precision, narrow ? 2 : 0, functions);
  return functions;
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
    const Isa isa = plan.variant.isa;
    const std::int64_t lanes = lanes_of(isa, DType::f64);
    for (const auto& [program, vectors] : lower_scalar_of(plan, stage, result)) {
      const SizeClass cols = vectors == 0 ? SizeClass{1, kScalarBlock}
                                          : SizeClass{(vectors - 1) * lanes + 1, vectors * lanes};
      const SweepVariant variant = {
          {isa, Layout::contiguous, cols}, order_of(isa, cols, DType::f64), DType::f64};
      const Schedule schedule = cut_into_sweeps(program, {.allowed = false});
      StageContext context = {program, schedule, variant};
      assemble(vectors == 0 ? lower_medium(context) : lower_narrow(context));
      result.scratch.fixed = std::max(result.scratch.fixed, context.scratch.fixed);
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

  void operator()(const OrderStage& stage) const {
    const VectorTarget target = vector_target(plan.variant.isa, plan.precision);
    for (int function = 0; function < kWeigh + std::ssize(stage.weights); ++function)
      assemble(lower_order(stage, target, function, plan.flush_subnormals));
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
  std::string operator()(const OrderStage&) const {
    return function < kWeigh ? kOrderFunctionNames[function]
                             : formatted("weigh{}", function - kWeigh);
  }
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
      if (stage.functions.size() != lower_scalar_of(plan, *scalar, stage).size()) refuse_code();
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
