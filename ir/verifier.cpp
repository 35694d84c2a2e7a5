#include "ir/verifier.hpp"

#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "ir/ordering.hpp"
#include "ir/ranking.hpp"
#include "ir/user/cast.hpp"

namespace rowjit::ir {
namespace {

[[noreturn]] void fail(const std::string& fault) {
  throw Error(ErrorCode::invalid_program, "ir: " + fault);
}

std::string_view name_of(Type type) {
  constexpr std::array<std::string_view, 9> kTypeNames = {"no value", "a float",    "a bool",
                                                          "moments",  "an exp_sum", "an integer",
                                                          "groups",   "ranks",      "bags"};
  return kTypeNames[static_cast<std::size_t>(type)];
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

std::string dtype_fault(const Operand& operand) {
  return formatted("'{}' has dtype {}", operand.name, name_of(operand.dtype));
}

bool needs_integers(Opcode opcode) {
  return opcode == Opcode::kLoadInt || opcode == Opcode::kStoreInt || opcode == Opcode::kBags;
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
  if (attribute == Attribute::kDType)
    return cast_fault(rowjit::name_of(static_cast<DType>(node.index)));
  if (!names_operand(attribute)) return {};
  if (node.index < 0 || node.index >= std::ssize(program.operands)) {
    return formatted("there is no operand {}", node.index);
  }
  const Operand& operand = program.operands[node.index];
  if (attribute != Attribute::kOperand && operand.output != (attribute == Attribute::kOutput)) {
    return formatted("'{}' is an {}", operand.name, operand.output ? "output" : "input");
  }
  if (needs_integers(node.opcode) && !is_integer(operand.dtype)) return dtype_fault(operand);
  const bool stores = node.opcode == Opcode::kStore || node.opcode == Opcode::kStoreInt;
  if (stores && (program[node.args[0]].varies & ~operand.axes) != 0) {
    return formatted("the value varies over an axis that '{}' lacks", operand.name);
  }
  return {};
}

/// What a Program without a group may hold. `limit` is its first.
std::string dense_fault(const Program& program, NodeId id, NodeId limit) {
  const Node& node = program[id];
  const AxisSet columns = program.column_axes();
  if (node.opcode >= Opcode::kInteger) return "it needs a group in the program";
  if (node.opcode == Opcode::kIndex && (node.axes & columns) != 0 && node.axes != columns)
    return "expected row axes, or the columns";
  if (node.opcode >= Opcode::kBefore && node.opcode <= Opcode::kExpect &&
      (program[node.args[0]].varies & columns) != 0) {
    return "expected a value that is fixed along the row";
  }
  if (node.opcode == Opcode::kLimit && id != limit) return "a program has at most one limit";
  if (node.opcode == Opcode::kExpect &&
      (node.varies != program.operands[node.index].axes || program[node.args[1]].varies != 0)) {
    return "expected a condition over the operand's axes, and one limit";
  }
  if (limit == kNoNode || node.form() != Form::kReduction) return {};
  if (id < limit) return "expected no reduction ahead of the limit";
  const AxisSet over = program[node.args[0]].varies;
  const bool along_row = (node.axes & columns) != 0;
  const bool fits =
      along_row ? over == columns || over == program.all_axes() : (over & columns) == 0;
  return fits && node.type() != Type::kMoments ? "" : "it cannot be in a program with a limit";
}

/// What a Program that groups keys may hold.
std::string keyed_fault(const Program& program, NodeId id, NodeId grouping) {
  const Node& node = program[id];
  if (node.form() == Form::kReduction) {
    const bool fits =
        node.axes == kPerColumn && program[node.args[0]].varies == (kPerKey | kPerColumn);
    return fits ? "" : "beside a group, expected a reduction along the row of each key";
  }
  if (node.opcode >= Opcode::kIndex && node.opcode < Opcode::kInteger) {
    return "it cannot be in a program with a group";
  }
  if (names_operand(info(node.opcode).attribute)) {
    const Operand& operand = program.operands[node.index];
    // A scalar may be read as a float whatever it is.
    const bool takes_integers = needs_integers(node.opcode) || node.opcode == Opcode::kRequire ||
                                (node.opcode == Opcode::kLoad && operand.axes == 0);
    if (!takes_integers && !is_float(operand.dtype)) return dtype_fault(operand);
  }
  const auto within_axes = [&](int argument, AxisSet axes) {
    return (program[node.args[argument]].varies & ~axes) == 0;
  };
  if ((node.varies & kPerRow) != 0 && (node.varies & kPerKey) != 0) {
    return "it varies over both the positions and the groups";
  }
  if ((node.varies & kPerBag) != 0 && (node.varies & ~(kPerBag | kPerColumn)) != 0) {
    return "it varies over both the bags and other rows";
  }
  if ((node.varies & kPerBag) != 0 && info(node.opcode).attribute == Attribute::kOutput) {
    return "nothing is stored for each bag";
  }
  switch (node.opcode) {
    case Opcode::kBags:
      if (id != program.find(Opcode::kBags)) return "a program has at most one set of bags";
      return node.varies == kPerBag && id < grouping
                 ? ""
                 : "expected, ahead of the group, an operand of the fifth axis";
    case Opcode::kOfBag:
      return within_axes(1, kPerBag | kPerColumn) ? "" : "expected a value of the bags and columns";
    case Opcode::kCountInBag:
      return within_axes(1, kPerRow) ? "" : "expected a condition on the positions";
    case Opcode::kGroup:
    case Opcode::kSortedGroup:
      if (id != grouping) return "a program has at most one group";
      if ((program.all_axes() | kPerBag) != (kPerElement | kPerKey | kPerEntry | kPerBag) ||
          program.column_axes() != kPerColumn || node.axes != kPerKey) {
        return "expected axes for positions, columns, groups, entries and any bags; and to name "
               "the third";
      }
      if (program[node.args[0]].varies == kPerRow && within_axes(1, kPerRow) && within_axes(2, 0)) {
        return {};
      }
      return "expected a key for each position, and one bound";
    case Opcode::kSegmentSum:
      return within_axes(1, kPerElement) ? "" : "expected a value of the positions and columns";
    case Opcode::kGather:
    case Opcode::kScatter:
      if ((program.operands[node.index].axes & ~kPerColumn) != kPerEntry) {
        return "expected an operand of the entries, and perhaps the columns";
      }
      if (node.opcode == Opcode::kScatter &&
          !within_axes(1, program.operands[node.index].axes | kPerKey))
        return "the value varies over an axis that the operand lacks";
      // Equal indices would make the result depend on the order of the stores.
      return program[node.args[0]].opcode == Opcode::kKey ? ""
                                                          : "expected a group's key as the index";
    case Opcode::kRequire:
      if (node.varies == program.operands[node.index].axes && within_axes(0, kPerRow) &&
          within_axes(1, 0) && id < grouping) {
        return {};
      }
      return "expected, ahead of the group, a condition on the keys or a scalar, and one limit";
    case Opcode::kStoreInt:
      return within_axes(1, 0) && (node.varies & kPerEntry) == 0
                 ? ""
                 : "expected one padding, and no entries";
    case Opcode::kLoad:
    case Opcode::kLoadInt:
    case Opcode::kStore:
      return (node.varies & kPerEntry) == 0 ? "" : "entries are reached only through an index";
    default:
      return {};
  }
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
  if (node.opcode == Opcode::kInteger &&
      (node.number != std::trunc(node.number) || std::abs(node.number) > 0x1p53)) {
    return "expected a whole number within 2^53";
  }
  if (opcode.result == Type::kMoments && program[node.args[1]].varies != 0) {
    return "eps must not vary over any axis";
  }
  return attribute_fault(program, node);
}

void verify(const Program& program, Purpose purpose) {
  const auto member = [](const auto& item) -> const std::string& { return item.name; };
  verify_list(program.axes, "axes", kMaxAxes, member);
  verify_list(program.operands, "operands", kMaxOperands, member);
  verify_list(program.scalars, "scalars", kMaxScalars, std::identity());
  if (program.size() > kMaxNodes) {
    fail(formatted("expected at most {} nodes, got {}", kMaxNodes, program.size()));
  }
  std::array<int, kMaxOperands> stores = {};
  const NodeId grouping = program.grouping(), limit = program.find(Opcode::kLimit);
  const NodeId ranking = index_of(program.nodes, Form::kRanked, &Node::form);
  const bool is_ordering = orders(program);
  for (NodeId id = 0; id < program.size(); ++id) {
    const Node& node = program[id];
    std::string fault = find_fault(program, node, id);
    if (fault.empty() && node.varies != infer_varies(program, node)) {
      fault = "the axes that it varies over are not those of its arguments";
    }
    if (fault.empty()) {
      fault = grouping == kNoNode ? dense_fault(program, id, limit)
                                  : keyed_fault(program, id, grouping);
    }
    if (fault.empty() && ranking != kNoNode && purpose == Purpose::kToRun)
      fault = is_ordering ? ordering_fault(program, id) : ranking_fault(program, id, ranking);
    if (node.opcode == Opcode::kCheck && !is_ordering) fault = "it needs a program that orders";
    if (node.opcode == Opcode::kCast && purpose == Purpose::kToRun)
      fault = "only a user's definition may hold it";
    if (!fault.empty()) fail(formatted("%{} ({}): {}", id, info(node.opcode).name, fault));
    if (info(node.opcode).attribute == Attribute::kOutput && node.opcode != Opcode::kClear &&
        node.opcode != Opcode::kPad) {
      ++stores[node.index];
    }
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
