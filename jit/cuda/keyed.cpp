#include "jit/cuda/keyed.hpp"

#include <algorithm>
#include <bit>

#include "base/elements.hpp"
#include "ir/depth_first.hpp"
#include "jit/cuda/arguments.hpp"
#include "jit/cuda/expression.hpp"
#include "jit/cuda/source_text.hpp"

namespace rowjit::jit::cuda {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;

/// The columns that a thread of the SegmentStage takes at once.
int chunk_width(const ir::Program& program) {
  const auto has_halves = [](const ir::Operand& operand) {
    return (operand.axes & ir::kPerColumn) != 0 && size_of(operand.dtype) == 2;
  };
  return std::ranges::any_of(program.operands, has_halves) ? 8 : 4;
}

void print_kernel(SourceText& out, const Kernel& kernel, std::string_view bounds,
                  const std::string& body) {
  out.blank();
  out.open_kernel(kernel.name, bounds, "KeyedCall call");
  out.line("{}", body);
  out.close();
}

std::string uniform_name(const Plan& plan, int slot) {
  return formatted("call.{}uniforms[{}]", plan.uniforms.loads() ? "state->" : "", slot);
}

class GroupPrinter {
 public:
  explicit GroupPrinter(const Plan& plan)
      : plan_(plan), group_(*plan.find<GroupStage>()), program_(group_.program) {}

  std::string print(const StageCode& code) {
    out_.line(
        "static_assert(sizeof(KeyedCall) == {} && sizeof(KeyedState) == {}, \"as on the host\");",
        sizeof(KeyedArguments), sizeof(KeyedState));
    out_.blank();
    out_.open("struct Program");
    print_constants();
    print_bags();
    print_key_functions();
    print_fills();
    print_uniforms();
    out_.close(";");
    print_kernel(out_, code.kernels[0], "kGridThreads, 1", "GroupStage<Program>{call}.run();");
    return out_.release();
  }

 private:
  [[nodiscard]] std::string_view dtype(int operand) const {
    return type_name(program_.operands[operand].dtype);
  }
  [[nodiscard]] std::string integer(NodeId id) const {
    return program_[id].varies != 0 ? "key" : formatted("call.integers[{}]", group_.slot_of(id));
  }

  [[nodiscard]] std::string condition(NodeId id) const {
    const Node& node = program_[id];
    const auto [a, b, unused] = node.args;
    if (node.opcode == Opcode::kNot) return "!" + condition(a);
    if (node.opcode == Opcode::kIntLess || node.opcode == Opcode::kIntEqual) {
      return formatted("({} {} {})", integer(a),
                       node.opcode == Opcode::kIntLess ? "<" : "==", integer(b));
    }
    return "(" + expression(node.opcode, {condition(a), condition(b), ""}) + ")";
  }

  void print_constants() {
    const SizeClass cols = plan_.variant.cols;
    out_.line("using Key = {};", type_name(group_.key_dtype()));
    out_.line("using ReturnedKey = {};", type_name(returned_key_dtype(group_.key_dtype())));
    out_.line("static constexpr bool kSorted = {}, kHasRows = {}, kIndexed = {};", group_.sorted,
              group_.lists_members, group_.lists_members && plan_.find<SegmentStage>()->indexed);
    out_.line("static constexpr int kWidth = {};", chunk_width(program_));
    out_.line("static constexpr i64 kCols = {};  // 0: any.", cols.exact() ? cols.max : 0);
    out_.line("// Operands, or -1 where the call leaves them out.");
    out_.line("static constexpr int kKeys = {}, kInverse = {}, kDistinct = {};", group_.keys,
              group_.inverse.operand, group_.distinct.operand);
    for (const auto& [name, output] :
         {std::pair("Key", group_.key), {"Members", group_.members}, {"First", group_.first}}) {
      out_.line("static constexpr int k{0} = {1}, k{0}Padding = {2};", name, output.operand,
                output.operand < 0 ? 0 : group_.slot_of(output.padding));
    }
  }

  void print_bags() {
    const SegmentStage none;
    const SegmentStage& rows = group_.lists_members ? *plan_.find<SegmentStage>() : none;
    out_.line("static constexpr int kOffsets = {}, kWeights = {};", group_.offsets, rows.weights);
    if (group_.offsets >= 0) out_.line("using Offset = {};", dtype(group_.offsets));
    if (rows.weights >= 0) out_.line("using Weight = {};", dtype(rows.weights));
    out_.line("static constexpr bool kInBags = {}, kScaled = {}, kShares = {};", rows.in_bags,
              rows.has_factor(), rows.factor == SegmentStage::Factor::kShare);
  }

  void print_key_functions() {
    const auto& required = group_.of_keys;
    out_.blank();
    out_.line("static DEVICE bool keep(const KeyedCall& call, i64 key) {{ return {}; }}",
              condition(group_.keep));
    out_.line("static DEVICE bool holds(const KeyedCall& call, i64 key) {{ return {}; }}",
              required ? condition(required->holds) : "true");
    out_.line("static DEVICE i64 limit(const KeyedCall& call) {{ return {}; }}",
              required ? integer(required->limit) : "0");
  }

  // After a fault the outputs are NaN. A table that is updated in place is left alone.
  void print_fills() {
    out_.open("static DEVICE void fill_outputs(const KeyedCall& call, int part, bool failed)");
    for (const int operand : group_.cleared) {
      out_.line("call.fill<{}>({}, part, call.entries, call.cols, failed ? not_a_number() : 0);",
                dtype(operand), operand);
    }
    for (const Node& node : program_.nodes) {
      if (node.opcode != Opcode::kStore) continue;
      out_.line("if (failed) call.fill<{}>({}, part, call.positions, {}, not_a_number());",
                dtype(node.index), node.index,
                (node.varies & ir::kPerColumn) != 0 ? "call.cols" : "1");
    }
    out_.close();
  }

  [[nodiscard]] std::string scalar_load(int operand) const {
    if (is_built_in(program_.operands[operand].dtype))
      return formatted("call.at_row<{}>({}, 0)", dtype(operand), operand);
    return formatted("call.scalar<{}>({})", dtype(operand), operand);
  }

  // The host computes them, unless they depend on a tensor.
  void print_uniforms() {
    out_.open("static DEVICE bool evaluate_uniforms(const KeyedCall& call)");
    if (plan_.uniforms.loads()) print_uniform_nodes();
    for (const GroupStage::Requirement& required : group_.of_scalars) {
      out_.open(formatted("if (!({} > 0))", uniform_name(plan_, group_.uniform_of(required))));
      out_.line("call.report({}, 0, {}, __double_as_longlong({}));", required.operand,
                integer(required.limit), scalar_load(required.operand));
      out_.line("return false;");
      out_.close();
    }
    out_.line("return true;");
    out_.close();
  }

  void print_uniform_nodes() {
    int id = 0;
    for (const Node& node : plan_.uniforms.nodes()) {
      const auto arguments =
          arguments_of(node, [](NodeId other) { return formatted("u{}", other); });
      std::string text;
      if (node.opcode == Opcode::kConstant) {
        text = std::isfinite(node.number) ? formatted("{:a}", node.number) : literal(node.number);
      } else if (node.opcode == Opcode::kScalar) {
        text = formatted("call.scalars[{}]", node.index);
      } else if (node.opcode == Opcode::kCount) {
        text = "call.cols";
      } else {
        text = node.opcode == Opcode::kLoad ? scalar_load(node.index)
                                            : expression(node.opcode, arguments);
      }
      out_.line("const double u{} = {};", id++, text);
    }
    int slot = 0;
    for (const NodeId result : plan_.uniforms.results())
      out_.line("{} = u{};", uniform_name(plan_, slot++), result);
  }

  const Plan& plan_;
  const GroupStage& group_;
  const ir::Program& program_;
  SourceText out_;
};

/// Prints run_rows, for a SegmentStage of the prelude or, with row values, for a SegmentTeam.
class SegmentPrinter {
 public:
  SegmentPrinter(const Plan& plan, SourceText& out)
      : plan_(plan),
        stage_(*plan.find<SegmentStage>()),
        program_(stage_.program),
        in_teams_(stage_.has_row_values()),
        in_scope_(program_.nodes.size()),
        out_(out) {}

  void print() {
    out_.blank();
    out_.line("template <class Rows>");
    out_.open("DEVICE void run_rows(Rows rows)");
    out_.line("constexpr int kWidth = Program::kWidth;");
    out_.line("const KeyedCall& call = rows.call;");
    for (NodeId id = 0; id < program_.size(); ++id) {
      const Node& node = program_[id];
      if (node.opcode == Opcode::kConstant)
        out_.line("const float v{} = {};", id, literal(node.number));
      if (node.opcode == Opcode::kUniform)
        out_.line("const float v{} = rows.count > 0 ? {} : 0;", id,
                  uniform_name(plan_, node.index));
    }
    out_.open("for (i64 work = rows.first_work(); work < rows.total_work(); work += rows.step())");
    out_.line("{}", in_teams_ ? "rows.take(work);" : "if (!rows.take(work)) continue;");
    out_.line("float sums[kWidth];");
    for (const NodeId id : stage_.row_nodes(Opcode::kLoad))
      out_.line("const float v{} = {});", id, access("load_row", program_[id].index));
    for (const Sweep& sweep : stage_.schedule.sweeps) print_sweep(sweep);
    // Every lane has loaded what one of them replaces.
    if (in_teams_) out_.line("__syncwarp();");
    for (const NodeId id : stage_.row_nodes(Opcode::kStore)) {
      need(program_[id].args[0]);
      out_.line("{}, v{});", access("store_row", program_[id].index), program_[id].args[0]);
    }
    out_.close();
    out_.close();
  }

 private:
  /// The start of a call of a function on an operand.
  [[nodiscard]] std::string access(std::string_view function, int operand) const {
    return formatted("rows.template {}<{}>({}", function,
                     type_name(program_.operands[operand].dtype), operand);
  }
  [[nodiscard]] bool is_max(NodeId id) const { return program_[id].opcode == Opcode::kFastMax; }
  [[nodiscard]] std::string_view identity(NodeId id) const {
    return is_max(id) ? "-infinity()" : "-0.0f";
  }

  /// Defines a row value, and those behind it, unless they are in scope.
  void need(NodeId root) {
    depth_first(
        program_, root,
        [&](NodeId id) { return program_[id].form() == ir::Form::kElementwise && !in_scope_[id]; },
        [&](NodeId id) {
          in_scope_[id] = true;
          print_node(id);
        });
  }

  void print_sweep(const Sweep& sweep) {
    for (const NodeId id : sweep.row_inputs) need(id);
    if (!in_teams_) return print_chunk(sweep);
    for (const NodeId id : sweep.reductions) out_.line("float v{} = {};", id, identity(id));
    out_.open("for (rows.chunk = rows.lane; rows.has_chunk(); rows.chunk += kTeamLanes)");
    print_chunk(sweep);
    out_.close();
    for (const NodeId id : sweep.reductions)
      out_.line("v{0} = rows.template across_lanes<{1}>(v{0});", id, is_max(id));
  }

  void print_prefetches(const Sweep& first) {
    for (NodeId id = 0; id < program_.size(); ++id) {
      const Node& node = program_[id];
      if (node.opcode == Opcode::kLoad && node.index != stage_.summed &&
          node.varies == ir::kPerElement && !contains(first.nodes, id))
        out_.line("{});", access("prefetch", node.index));
    }
  }

  void print_chunk(const Sweep& sweep) {
    for (const NodeId id : sweep.nodes) {
      const Node& node = program_[id];
      if (node.opcode == Opcode::kLoad && node.index != stage_.summed)
        out_.line("const auto in{} = {});", id, access("gather", node.index));
    }
    const std::string sum = access("sum", stage_.summed) + ", sums)";
    if (in_teams_) {
      const bool is_first = &sweep == &stage_.schedule.sweeps.front();
      if (is_first) print_prefetches(sweep);
      out_.line("{}{};", is_first ? "" : "if (!rows.has_one_chunk()) ", sum);
    } else {
      out_.line("if (!{}) continue;", sum);
    }
    for (const NodeId id : sweep.reductions) out_.line("float part{} = {};", id, identity(id));
    for (const NodeId id : sweep.stores) out_.line("float out{}[kWidth];", id);
    out_.open("EACH(e, kWidth)");
    for (const NodeId id : sweep.nodes) print_node(id);
    for (const NodeId id : sweep.stores) out_.line("out{}[e] = v{};", id, program_[id].args[0]);
    out_.close();
    for (const NodeId id : sweep.reductions)
      out_.line("v{0} = rows.template combine<{1}>(v{0}, part{0});", id, is_max(id));
    for (const NodeId id : sweep.stores)
      out_.line("{}, out{});", access("store", program_[id].index), id);
  }

  void print_node(NodeId id) {
    const Node& node = program_[id];
    if (node.opcode == Opcode::kLoad) {
      out_.line("const float v{} = {}[e];", id,
                node.index == stage_.summed ? "sums" : formatted("in{}", id));
    } else if (node.form() == ir::Form::kReduction) {
      out_.line("if (rows.has_column(e)) part{0} = rows.template combine<{1}>(part{0}, v{2});", id,
                is_max(id), node.args[0]);
    } else {
      const auto arguments =
          arguments_of(node, [](NodeId other) { return formatted("v{}", other); });
      out_.line("const {} v{} = {};", node.type() == ir::Type::kBool ? "bool" : "float", id,
                expression(node.opcode, arguments));
    }
  }

  const Plan& plan_;
  const SegmentStage& stage_;
  const ir::Program& program_;
  bool in_teams_;
  std::vector<bool> in_scope_;  // Of the row values.
  SourceText& out_;
};

}  // namespace

std::string generate_group(const Plan& plan, StageCode& code) {
  code.tiling.threads = kGridThreads;
  code.kernels = {{"rowjit_keys", Access::kGeneral, 1}};
  return GroupPrinter(plan).print(code);
}

std::string generate_segment(const Plan& plan, StageCode& code) {
  const SegmentStage& stage = *plan.find<SegmentStage>();
  const bool in_teams = stage.has_row_values();
  Tiling& tiling = code.tiling;
  tiling.threads = kSegmentThreads;
  tiling.width = chunk_width(plan.find<GroupStage>()->program);
  SourceText out;
  if (in_teams) {
    const std::int64_t shared =
        std::clamp<std::int64_t>(plan.variant.cols.max, 1, 32 * tiling.width);
    tiling.lanes = static_cast<int>(std::bit_ceil<std::uint64_t>(divide_up(shared, tiling.width)));
    out.line("constexpr int kTeamLanes = {};", tiling.lanes);
  }
  SegmentPrinter(plan, out).print();
  const auto add_kernels = [&](std::string_view name, auto body) {
    for (const bool aligned : {true, false}) {
      code.kernels.push_back({formatted("rowjit_{}_{}", name, aligned ? "aligned" : "unaligned"),
                              aligned ? Access::kAligned : Access::kUnaligned, 0});
      print_kernel(out, code.kernels.back(), "kSegmentThreads, 2", body(aligned));
    }
  };
  add_kernels("rows", [&](bool aligned) {
    return in_teams
               ? formatted("run_rows(SegmentTeam<Program, {}, kTeamLanes>{{{{call}}}});", aligned)
               : formatted("run_rows(SegmentStage<Program, {}>{{call}});", aligned);
  });
  if (!in_teams) return out.release();
  add_kernels("chains", [&](bool aligned) {
    return formatted("SegmentStage<Program, {}>{{call}}.sum_frequent_keys<{}>({});", aligned,
                     type_name(stage.program.operands[stage.summed].dtype), stage.summed);
  });
  return out.release();
}

}  // namespace rowjit::jit::cuda
