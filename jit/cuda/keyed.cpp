#include "jit/cuda/keyed.hpp"

#include "base/elements.hpp"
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

class KeyedPrinter {
 public:
  explicit KeyedPrinter(const Plan& plan)
      : plan_(plan), group_(*plan.find<GroupStage>()), program_(group_.program) {
    if (const auto* const segment = plan.find<SegmentStage>()) segment_ = *segment;
  }

  std::string print_group(const StageCode& code) {
    out_.line(
        "static_assert(sizeof(KeyedCall) == {} && sizeof(KeyedState) == {}, \"as on the host\");",
        sizeof(KeyedArguments), sizeof(KeyedState));
    out_.blank();
    out_.open("struct Program");
    print_constants();
    print_key_functions();
    print_fills();
    print_uniforms();
    out_.close(";");
    print_kernel(code.kernels[0], "kGridThreads, 1", "GroupStage<Program>{call}.run();");
    return out_.release();
  }

  std::string print_segment(const StageCode& code) {
    print_rows();
    for (const Kernel& kernel : code.kernels) {
      print_kernel(kernel, "kSegmentThreads, 2",
                   formatted("run_rows(SegmentStage<Program, {}>{{call}});",
                             kernel.access == Access::kAligned));
    }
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
              group_.lists_members, segment_.indexed);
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
    out_.open("static DEVICE void fill_outputs(const KeyedCall& call, bool failed)");
    for (const int operand : group_.cleared) {
      out_.line("call.fill<{}>({}, call.entries, failed ? not_a_number() : 0);", dtype(operand),
                operand);
    }
    for (const NodeId id : segment_.stores) {
      const Node& node = program_[id];
      if (node.opcode != Opcode::kStore) continue;
      out_.line("if (failed) call.fill<{}>({}, call.positions, not_a_number());", dtype(node.index),
                node.index);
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
      out_.open(formatted("if (!({} > 0))", uniform(group_.uniform_of(required))));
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
      out_.line("{} = u{};", uniform(slot++), result);
  }

  [[nodiscard]] std::string uniform(int slot) const {
    return formatted("call.{}uniforms[{}]", plan_.uniforms.loads() ? "state->" : "", slot);
  }

  void print_rows() {
    out_.blank();
    out_.line("template <class Rows>");
    out_.open("DEVICE void run_rows(Rows rows)");
    out_.line("constexpr int kWidth = Program::kWidth;");
    out_.line("const KeyedCall& call = rows.call;");
    for (const NodeId id : segment_.nodes) {
      const Node& node = program_[id];
      if (node.opcode == Opcode::kConstant)
        out_.line("const float v{} = {};", id, literal(node.number));
      if (node.opcode == Opcode::kUniform)
        out_.line("const float v{} = rows.count > 0 ? {} : 0;", id, uniform(node.index));
    }
    out_.open("for (i64 work = rows.first_work(); work < rows.total_work(); work += rows.step())");
    out_.line("if (!rows.take(work)) continue;");
    for (const NodeId id : segment_.nodes) {
      const Node& node = program_[id];
      if (node.opcode != Opcode::kGather) continue;
      out_.line("const auto in{} = rows.template gather<{}>({});", id, dtype(node.index),
                node.index);
    }
    out_.line("float sums[kWidth];");
    out_.line("if (!rows.template sum<{}>({}, sums)) continue;", dtype(segment_.summed),
              segment_.summed);
    for (const NodeId id : segment_.stores) out_.line("float out{}[kWidth];", id);
    out_.open("EACH(e, kWidth)");
    for (const NodeId id : segment_.nodes) print_element(id);
    for (const NodeId id : segment_.stores)
      out_.line("out{}[e] = v{};", id, program_[id].arguments().back());
    out_.close();
    for (const NodeId id : segment_.stores) {
      const Node& node = program_[id];
      out_.line("rows.template store<{}>({}, rows.{}, out{});", dtype(node.index), node.index,
                node.opcode == Opcode::kScatter ? "key" : "group", id);
    }
    out_.close();
    out_.close();
  }

  void print_element(NodeId id) {
    const Node& node = program_[id];
    if (node.opcode == Opcode::kSegmentSum) return out_.line("const float v{} = sums[e];", id);
    if (node.opcode == Opcode::kGather) return out_.line("const float v{0} = in{0}[e];", id);
    if (node.form() != ir::Form::kElementwise) return;
    const auto arguments = arguments_of(node, [](NodeId other) { return formatted("v{}", other); });
    out_.line("const {} v{} = {};", node.type() == ir::Type::kBool ? "bool" : "float", id,
              expression(node.opcode, arguments));
  }

  void print_kernel(const Kernel& kernel, std::string_view bounds, const std::string& body) {
    out_.blank();
    out_.open_kernel(kernel.name, bounds, "KeyedCall call");
    out_.line("{}", body);
    out_.close();
  }

  const Plan& plan_;
  const GroupStage& group_;
  const ir::Program& program_;
  SegmentStage segment_;  // Empty if the Plan has none.
  SourceText out_;
};

}  // namespace

std::string generate_group(const Plan& plan, StageCode& code) {
  code.tiling.threads = kGridThreads;
  code.kernels = {{"rowjit_keys", Access::kGeneral, 1}};
  return KeyedPrinter(plan).print_group(code);
}

std::string generate_segment(const Plan& plan, StageCode& code) {
  code.tiling.threads = kSegmentThreads;
  code.tiling.width = chunk_width(plan.find<GroupStage>()->program);
  code.kernels = {{"rowjit_rows_aligned", Access::kAligned, 0},
                  {"rowjit_rows_unaligned", Access::kUnaligned, 0}};
  return KeyedPrinter(plan).print_segment(code);
}

}  // namespace rowjit::jit::cuda
