#include "jit/cuda/scalar.hpp"

#include <algorithm>
#include <cmath>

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

class Printer {
 public:
  Printer(const ScalarStage& stage, SourceText& out)
      : program_(stage.program), out_(out), in_scope_(program_.nodes.size()) {}

  // After bad data the call's outputs are NaN, or 0 if they are not floats.
  void print_stop(const std::vector<Source>& sources) {
    out_.open("if (is_stopped(thread.call.stopped))");
    for (const Node& node : program_.nodes) {
      if (node.opcode != Opcode::kStore || sources[node.index].kind != Source::Kind::kOperand)
        continue;
      out_.line("thread.template fill<{}>({}, {});", type(node), node.index,
                is_float(program_.operands[node.index].dtype) ? "not_a_number()" : "0");
    }
    out_.line("return;");
    out_.close();
  }

  void print_body() {
    const auto each = [&](auto matches, auto print) {
      for (NodeId id = 0; id < program_.size(); ++id) {
        if (matches(program_[id])) print(id);
      }
    };
    const auto is = [](Opcode opcode) {
      return [opcode](const Node& node) { return node.opcode == opcode; };
    };
    std::vector<NodeId> reductions;
    each([](const Node& node) { return node.form() == ir::Form::kReduction; },
         [&](NodeId id) { reductions.push_back(id); });
    if (!reductions.empty()) print_reductions(reductions);
    out_.line("if (!thread.has_result()) return;");
    each(is(Opcode::kExpect), [&](NodeId id) { print_expectation(program_[id]); });
    out_.line("const auto place = thread.place(thread.result, 0);");
    each(is(Opcode::kStore), [&](NodeId id) {
      const Node& node = program_[id];
      out_.line("store_scalar<{}>(place.at[{}], {});", type(node), node.index, value(node.args[0]));
    });
  }

 private:
  [[nodiscard]] std::string_view type(const Node& node) const {
    return type_name(program_.operands[node.index].dtype);
  }

  void print_reductions(const std::vector<NodeId>& ids) {
    std::string starts;
    for (const NodeId id : ids)
      starts += program_[id].opcode == Opcode::kSum ? "{false}, " : "{true}, ";
    out_.line("Total totals[] = {{{}}};", starts);
    out_.open("for (i64 term = thread.first_term(); term < thread.terms(); term += thread.step())");
    out_.line("const auto place = thread.place(thread.result, term);");
    for (std::size_t i = 0; i < ids.size(); ++i)
      out_.line("totals[{}].add({});", i, value(program_[ids[i]].args[0]));
    close_scope();
    out_.line("thread.finish(totals);");
    for (std::size_t i = 0; i < ids.size(); ++i) {
      out_.line("const double v{} = totals[{}].value;", ids[i], i);
      in_scope_[ids[i]] = true;
    }
  }

  void print_expectation(const Node& node) {
    out_.open(
        formatted("thread.expect<{}>({}, [&](const decltype(thread)::Place& place, double& limit)",
                  type(node), node.index));
    out_.line("limit = {};", value(node.args[1]));
    out_.line("return {};", value(node.args[0]));
    close_scope(");");
  }

  void close_scope(std::string_view tail = "") {
    out_.close(tail);
    in_scope_.assign(in_scope_.size(), false);
  }

  /// Defines it first, and those behind it, unless they are in scope.
  std::string value(NodeId root) {
    depth_first(
        program_, root,
        [&](NodeId id) { return !in_scope_[id] && program_[id].opcode != Opcode::kConstant; },
        [&](NodeId id) {
          in_scope_[id] = true;
          out_.line("const {} v{} = {};",
                    program_[id].type() == ir::Type::kBool ? "bool" : "double", id,
                    formula(program_[id]));
        });
    return name(root);
  }

  [[nodiscard]] std::string name(NodeId id) const {
    const Node& node = program_[id];
    if (node.opcode != Opcode::kConstant) return formatted("v{}", id);
    return std::isfinite(node.number) ? formatted("({:#})", node.number) : literal(node.number);
  }

  [[nodiscard]] std::string formula(const Node& node) const {
    const auto arguments = arguments_of(node, [&](NodeId id) { return name(id); });
    switch (node.opcode) {
      case Opcode::kScalar:
        return formatted("thread.call.scalars[{}]", node.index);
      case Opcode::kCount:
        return formatted("thread.count({:#b})", node.axes);
      case Opcode::kIndex:
        return formatted("thread.index({:#b}, place)", node.axes);
      case Opcode::kLoad:
        return formatted("load_scalar<{}>(place.at[{}])", type(node), node.index);
      case Opcode::kPick:
        return formatted("thread.template pick<{}>({}, place, {})", type(node), node.index,
                         arguments[0]);
      default:
        return expression(node.opcode, arguments);
    }
  }

  const ir::Program& program_;
  SourceText& out_;
  std::vector<bool> in_scope_;
};

}  // namespace

std::string print_scalar_stage(const ScalarStage& stage, const StageCode& code) {
  const std::size_t operands = stage.sources.size();
  SourceText out;
  out.open_kernel(code.kernels[0].name, std::to_string(kScalarThreads),
                  formatted("ScalarArguments<{}> arguments", operands));
  out.line("static_assert(sizeof arguments == {}, \"as on the host\");",
           sizeof(ScalarCall) + operands * sizeof(ScalarOperand));
  out.line("ScalarThread<{}, {:#b}, {:#b}, {:#b}> thread(arguments);", operands, stage.kept,
           stage.reduced, stage.program.column_axes());
  Printer printer(stage, out);
  if (code.may_be_stopped) printer.print_stop(stage.sources);
  printer.print_body();
  out.close();
  out.blank();
  return out.release();
}

}  // namespace rowjit::jit::cuda
