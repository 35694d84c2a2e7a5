#include "jit/cuda/values.hpp"

#include <cctype>
#include <utility>

#include "ir/depth_first.hpp"
#include "jit/cuda/expression.hpp"
#include "jit/cuda/sweep_code.hpp"

namespace rowjit::jit::cuda {

using ir::Form;
using ir::Node;
using ir::NodeId;
using ir::Opcode;

std::string StageValues::operand(NodeId id) const {
  std::string name = program_.operands[program_[id].index].name;
  std::erase_if(name, [](unsigned char c) { return c > 127 || std::isalpha(c) == 0; });
  return formatted("{}_{}", name, program_[id].index);
}

std::string StageValues::access(std::string_view function, NodeId id) const {
  return formatted("thread.template {}<{}>({}", function, dtype(id), program_[id].index);
}

std::string StageValues::dtype(NodeId id) const {
  return chunk_type(program_.operands[program_[id].index].dtype);
}

std::string_view StageValues::type(NodeId id) const {
  const Node& node = program_[id];
  const bool is_position = node.opcode == Opcode::kLoad &&
                           sources_[node.index].kind == Source::Kind::kIntermediate &&
                           program_.operands[node.index].dtype == DType::i32;
  if (is_position) return "int";
  return node.type() == ir::Type::kBool ? "bool" : "float";
}

std::string StageValues::value(NodeId id) const {
  const Node& node = program_[id];
  if (node.opcode == Opcode::kConstant) return literal(node.number);
  if (node.opcode == Opcode::kUniform) return formatted("call.uniforms[{}]", node.index);
  return formatted("v{}{}", id,
                   tiling_.strided && (node.varies & ir::kPerColumn) == 0 ? "[e]" : "");
}

std::string StageValues::formula(NodeId id) const {
  const auto arguments =
      arguments_of(program_[id], [&](NodeId argument) { return value(argument); });
  if (program_[id].form() != Form::kPositional) return expression(program_[id].opcode, arguments);
  return formatted("thread.is_{}(slot, e, {})",
                   program_[id].opcode == Opcode::kAt ? "at" : "before", arguments[0]);
}

void StageValues::for_each_row(const std::string& statement) {
  out_.line("{}{}", tiling_.strided ? "EACH(e, kWidth) " : "", statement);
}

void StageValues::define_row_value(NodeId id, const std::string& text) {
  in_scope_[id] = true;
  if (tiling_.strided) {
    out_.line("{} v{}[kWidth];", type(id), id);
    for_each_row(formatted("v{}[e] = {};", id, text));
  } else {
    const bool is_guess = program_[id].form() == Form::kGuess;
    out_.line("{}{} v{} = {};", is_guess ? "" : "const ", type(id), id, text);
  }
}

void StageValues::need(NodeId root) {
  const auto must_compute = [&](NodeId id) {
    if (in_scope_[id] || program_[id].form() == Form::kLeaf) return false;
    if (program_[id].form() != Form::kReduction) return true;
    define_result(id);
    return false;
  };
  depth_first(program_, root, must_compute, [&](NodeId id) {
    const Node& node = program_[id];
    define_row_value(id, node.form() == Form::kGuess ? value(node.args[0]) : formula(id));
  });
}

int StageValues::number_of(NodeId reduction, int sweep) const {
  return ir::index_of(number_reductions(program_, schedule_.sweeps[sweep]), reduction);
}

void StageValues::define_result(NodeId reduction) {
  for (int number = 0; number < std::ssize(schedule_.sweeps); ++number) {
    const int index = number_of(reduction, number);
    if (index >= 0)
      define_row_value(reduction, formatted("sweep{}.result({}, {})", number, index, row_));
  }
}

bool StageValues::print_own_value(NodeId id) {
  const auto [kind, index] = sources_[program_[id].index];
  const int number = ir::index_of(code_.own_values, index);
  if (kind != Source::Kind::kIntermediate || number < 0) return false;
  if (!std::exchange(has_own_values_, true))
    out_.line("const auto own = compute_own_values(thread, scalars...);");
  define_row_value(
      id, formatted("own.{}({}, {})", type(id) == "int" ? "position" : "value", number, row_));
  return true;
}

void StageValues::print_row_load(NodeId id) {
  if (print_own_value(id)) return;
  define_row_value(id, type(id) == "int"
                           ? formatted("thread.load_position({}, {})", program_[id].index, row_)
                           : formatted("{}, {})", access("load_row", id), row_));
}

void StageValues::print_row_stores(const Step& step) {
  for (const NodeId id : step.stores) {
    need(program_[id].args[0]);
    for_each_row(
        formatted("{}, {}, {});", access("store_row", id), row_, value(program_[id].args[0])));
  }
}

}  // namespace rowjit::jit::cuda
