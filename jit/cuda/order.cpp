#include "jit/cuda/order.hpp"

#include "base/dtypes.hpp"
#include "jit/cuda/arguments.hpp"
#include "jit/cuda/expression.hpp"
#include "jit/cuda/source_text.hpp"

namespace rowjit::jit::cuda {
namespace {

class OrderPrinter {
 public:
  OrderPrinter(const OrderStage& stage, SourceText& out)
      : stage_(stage), program_(stage.program), out_(out), is_printed_(stage.weights.size()) {}

  void print_row() {
    out_.open(formatted("DEVICE void run(OrderedRow<{}> row)", type_name(stage_.dtype())));
    out_.line("auto no_sum = lazy_sum([](float) {{ return 0.0f; }});");
    out_.line("no_sum.is_done = true;");
    out_.line("const double top = row.largest();");
    out_.open("const auto fail = [&](int operand, double value)");
    out_.line("row.blame(operand, value);");
    for (std::size_t i = 0; i < program_.operands.size(); ++i) {
      const ir::Operand& operand = program_.operands[i];
      if (!operand.output) continue;
      out_.line("row.store<{}>({}, {});", type_name(operand.dtype), i,
                is_float(operand.dtype) ? "not_a_number()" : "-1");
    }
    out_.close(";");
    for (ir::NodeId id = 0; id < program_.size(); ++id) {
      if (program_[id].varies != ir::kPerElement) print_node(id);
    }
    out_.close();
  }

 private:
  /// A sum is finished where it is first used.
  std::string value(ir::NodeId id) {
    if (program_[id].opcode == ir::Opcode::kConstant) return wide_literal(program_[id].number);
    if (std::erase(lazy_sums_, id) > 0) out_.line("const double v{0} = row.total(sum{0});", id);
    return formatted("v{}", id);
  }

  void print_node(ir::NodeId id) {
    const ir::Node& node = program_[id];
    const auto arguments = arguments_of(node, [&](ir::NodeId other) {
      return program_[other].varies == ir::kPerElement ? "" : value(other);
    });
    const auto [weight, floor_id] = stage_.uses[id];
    if (weight >= 0) print_weight(weight);
    const std::string floor =
        formatted("as_floor({})", floor_id == ir::kNoNode ? "-infinity()" : value(floor_id));
    const std::string sum = lazy_sums_.empty() ? "no_sum" : formatted("sum{}", lazy_sums_.back());
    const auto define = [&](const std::string& formula) {
      out_.line("const {} v{} = {};", node.type() == ir::Type::kBool ? "bool" : "double", id,
                formula);
    };
    switch (node.opcode) {
      case ir::Opcode::kConstant:
        return;
      case ir::Opcode::kScalar:
        return define(formatted("row.call.scalars[{}]", node.index));
      case ir::Opcode::kLoad:
        return define(formatted("load_scalar<{}>(row.place({}))", dtype(node), node.index));
      case ir::Opcode::kPick:
        return define(formatted("row.pick({})", arguments[0]));
      case ir::Opcode::kMax:
        return define("top");
      case ir::Opcode::kKthLargest:
        return define(formatted("row.kth_largest({}, {})", arguments[1], sum));
      case ir::Opcode::kMassThreshold:
      case ir::Opcode::kFirstBeyond:
        return define(formatted("row.{}(weight{}, {}, {}, {})", info(node.opcode).name, weight,
                                floor, arguments[node.arguments().size() - 1], sum));
      case ir::Opcode::kSum:
        lazy_sums_.push_back(id);
        return out_.line(
            "auto sum{} = lazy_sum([=, floor = {}](float x) {{ return x >= floor ? weight{}(x) : "
            "0; "
            "}});",
            id, floor, weight);
      case ir::Opcode::kCheck:
        return out_.line("if (!{}) return fail({}, {});", arguments[0], node.index, arguments[1]);
      case ir::Opcode::kStore:
        return out_.line("row.store<{}>({}, {});", dtype(node), node.index, arguments[0]);
      default:
        return define(expression(node.opcode, arguments));
    }
  }

  void print_weight(int number) {
    if (is_printed_[number]) return;
    is_printed_[number] = true;
    const auto& [program, values] = stage_.weights[number];
    std::string captures;
    for (std::size_t i = 0; i < values.size(); ++i)
      captures += formatted("{}in{} = (float){}", i > 0 ? ", " : "", i + 1, value(values[i]));
    const auto name = [&](ir::NodeId id) {
      const ir::Node& node = program[id];
      return node.opcode == ir::Opcode::kConstant ? literal(node.number)
             : node.opcode == ir::Opcode::kLoad   ? formatted("in{}", node.index)
                                                  : formatted("w{}", id);
    };
    out_.open(formatted("const auto weight{} = [{}](float in0)", number, captures));
    for (ir::NodeId id = 0; id < program.size(); ++id) {
      const ir::Node& node = program[id];
      if (node.form() != ir::Form::kElementwise) continue;
      out_.line("const {} {} = {};", node.type() == ir::Type::kBool ? "bool" : "float", name(id),
                expression(node.opcode, arguments_of(node, name)));
    }
    out_.line("return {};", name(program.nodes.back().args[0]));
    out_.close(";");
  }

  [[nodiscard]] std::string_view dtype(const ir::Node& node) const {
    return type_name(program_.operands[node.index].dtype);
  }

  const OrderStage& stage_;
  const ir::Program& program_;
  SourceText& out_;
  std::vector<bool> is_printed_;
  std::vector<ir::NodeId> lazy_sums_;
};

}  // namespace

std::string generate_order(const OrderStage& stage, StageCode& code) {
  code.tiling.threads = kOrderThreads;
  code.kernels = {{"rowjit_order_rows", Access::kGeneral, 1},
                  {"rowjit_report_fault", Access::kGeneral, 1}};
  SourceText out;
  out.line("static_assert(sizeof(OrderArguments) == {}, \"as on the host\");\n",
           sizeof(OrderArguments));
  OrderPrinter(stage, out).print_row();
  out.blank();
  out.open_kernel(code.kernels[kOrderRows].name, "kOrderThreads, 1", "OrderArguments call");
  out.line("if (threadIdx.x == 0) call.faults[blockIdx.x].operand = 0;");
  out.line("for (i64 row = blockIdx.x; row < call.rows; row += call.blocks) run({{call, row}});");
  out.close();
  out.blank();
  out.open_kernel(code.kernels[kReportFault].name, "32, 1", "OrderArguments call");
  out.line("report_first_fault(call);");
  out.close();
  return out.release();
}

}  // namespace rowjit::jit::cuda
