#include "ir/verifier.hpp"

#include <algorithm>

#include "ir/format.hpp"

namespace rowjit::ir {
namespace {

[[noreturn]] void fail(const std::string& fault) {
  throw Error(ErrorCode::invalid_program, "ir: " + fault);
}

std::string_view name_of(Type type) {
  constexpr std::array<std::string_view, 5> kNames = {"no value", "a float", "a bool", "moments",
                                                      "an exp_sum"};
  return kNames[static_cast<std::size_t>(type)];
}

bool within(const Program& program, AxisSet axes) { return axes >> program.axes.size() == 0; }

template <class Items, class Name>
void verify_list(const Items& items, std::string_view kind, int limit, Name name) {
  if (std::ssize(items) > limit) {
    fail(formatted("expected at most {} {}, got {}", limit, kind, items.size()));
  }
  for (auto item = items.begin(); item != items.end(); ++item) {
    if (std::any_of(items.begin(), item, [&](auto& other) { return name(other) == name(*item); })) {
      fail(formatted("two {} are named '{}'", kind, name(*item)));
    }
  }
}

std::string attribute_fault(const Program& program, const Node& node) {
  const Attribute attribute = info(node.opcode).attribute;
  if (attribute == Attribute::kScalar &&
      (node.index < 0 || node.index >= std::ssize(program.scalars))) {
    return formatted("there is no scalar {}", node.index);
  }
  if (attribute == Attribute::kAxes && (node.axes == 0 || !within(program, node.axes))) {
    return "expected one or more of the program's axes";
  }
  if (attribute != Attribute::kInput && attribute != Attribute::kOutput) return {};
  if (node.index < 0 || node.index >= std::ssize(program.operands)) {
    return formatted("there is no operand {}", node.index);
  }
  const Operand& operand = program.operands[node.index];
  if (operand.output != (attribute == Attribute::kOutput)) {
    return formatted("'{}' is an {}", operand.name, operand.output ? "output" : "input");
  }
  if (node.opcode == Opcode::kStore && (program[node.args[0]].varies & ~operand.axes) != 0) {
    return formatted("the value varies over an axis that '{}' lacks", operand.name);
  }
  return {};
}

}  // namespace

std::string find_fault(const Program& program, const Node& node, NodeId id) {
  const OpcodeInfo& opcode = info(node.opcode);
  if (opcode.lowered) return "only the scheduler may use this opcode";
  if (std::ssize(node.arguments()) != opcode.arity()) {
    return formatted("expected {} arguments, got {}", opcode.arity(), node.arguments().size());
  }
  for (int i = 0; i < opcode.arity(); ++i) {
    const NodeId argument = node.args[i];
    if (argument < 0 || argument >= id) {
      return formatted("argument {} is %{}, which is not defined yet", i + 1, argument);
    }
    if (program[argument].type() != opcode.arguments[i]) {
      return formatted("argument {} must be {}, got {}", i + 1, name_of(opcode.arguments[i]),
                       name_of(program[argument].type()));
    }
  }
  if (opcode.result == Type::kMoments && program[node.args[1]].varies != 0) {
    return "eps must not vary over any axis";
  }
  return attribute_fault(program, node);
}

void verify(const Program& program) {
  const auto member = [](const auto& item) -> const std::string& { return item.name; };
  verify_list(program.axes, "axes", kMaxAxes, member);
  verify_list(program.operands, "operands", kMaxOperands, member);
  verify_list(program.scalars, "scalars", kMaxScalars, std::identity());
  if (program.size() > kMaxNodes) {
    fail(formatted("expected at most {} nodes, got {}", kMaxNodes, program.size()));
  }
  std::array<int, kMaxOperands> stores = {};
  for (NodeId id = 0; id < program.size(); ++id) {
    const Node& node = program[id];
    std::string fault = find_fault(program, node, id);
    if (fault.empty() && node.varies != infer_varies(program, node)) {
      fault = "the axes that it varies over are not those of its arguments";
    }
    if (!fault.empty()) fail(formatted("%{} ({}): {}", id, info(node.opcode).name, fault));
    if (info(node.opcode).attribute == Attribute::kOutput) ++stores[node.index];
  }
  for (std::size_t i = 0; i < program.operands.size(); ++i) {
    const Operand& operand = program.operands[i];
    if (!within(program, operand.axes)) fail(formatted("'{}' has an unknown axis", operand.name));
    if (operand.output && stores[i] != 1) {
      fail(formatted("expected one store to '{}', got {}", operand.name, stores[i]));
    }
  }
}

}  // namespace rowjit::ir
