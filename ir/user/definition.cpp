#include "ir/user/definition.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "ir/user/cast.hpp"
#include "ir/verifier.hpp"

namespace rowjit::ir {
namespace {

std::string new_name_fault(const Interface& interface, std::string_view name) {
  if (std::string fault = name_fault(name); !fault.empty()) return fault;
  if (name == "axis" || name == "cols" || name == "dtype" || name == "layout") {
    return formatted("'{}' is a word of descriptors; expected another name", name);
  }
  if (std::ranges::count(interface.operands, name, &Operand::name) > 0 ||
      std::ranges::count(interface.scalars, name) > 0) {
    return formatted("'{}' is declared twice", name);
  }
  return {};
}

void check_nodes(const Definition& definition, const std::function<std::string(NodeId)>& place) {
  const Program& program = definition.program;
  std::vector<int> depths(program.nodes.size());
  int nodes = 0, reductions = 0;
  for (NodeId id = 0; id < program.size(); ++id) {
    const Node& node = program[id];
    for (const NodeId argument : node.arguments())
      depths[id] = std::max(depths[id], depths[argument]);
    const int weight = is_composite(node.opcode)      ? kNodesOfComposite
                       : node.opcode == Opcode::kCast ? kNodesOfCast
                                                      : 1;
    depths[id] += weight;
    nodes += weight;
    std::string fault = axes_fault(program, node);
    if (fault.empty() && node.type() == Type::kRanks)
      fault = ranks_fault(definition.ranks, program[node.args[1]]);
    const bool is_sound = fault.empty();
    if (nodes > kMaxUserNodes) fault = formatted("more than {} nodes", kMaxUserNodes);
    if (depths[id] > kMaxUserDepth)
      fault = formatted("a chain of more than {} nodes", kMaxUserDepth);
    if (!fault.empty() && nodes > id + 1 && is_sound)
      fault += formatted(", where each function such as tanh counts as {}, and a cast as {}",
                         kNodesOfComposite, kNodesOfCast);
    const bool ranks = node.form() == Form::kRanked && node.axes != 0;
    if ((node.form() == Form::kReduction || ranks) && ++reductions > kMaxUserReductions) {
      fault = formatted("more than {} reductions", kMaxUserReductions);
    }
    if (fault.empty()) continue;
    const std::string_view opcode = info(node.opcode).name;
    refuse_program(definition.name, place ? formatted("{}: {}: {}", place(id), opcode, fault)
                                          : formatted("%{} ({}): {}", id, opcode, fault));
  }
}

/// Depth first from each output in turn. It keeps its own stack, since no limit has been checked.
Program in_normal_order(const Program& old) {
  Interface interface = old;
  interface.axes = {{"row", false}, {"col", true}, {"rank", false}};
  interface.axes.resize(old.axes.size());
  std::ranges::stable_partition(interface.operands, std::not_fn(&Operand::output));
  std::vector<int> moved;
  moved.reserve(old.operands.size());
  for (const Operand& operand : old.operands)
    moved.push_back(index_of(interface.operands, operand.name, &Operand::name));

  std::vector<NodeId> pending;
  for (NodeId id = 0; id < old.size(); ++id) {
    if (old[id].opcode == Opcode::kStore) pending.push_back(id);
  }
  std::ranges::sort(pending, std::greater(), [&](NodeId id) { return old[id].index; });

  Builder builder(std::move(interface));
  std::vector<Value> values(old.nodes.size(), 0);
  const auto is_missing = [&](NodeId id) { return values[id].builder == nullptr; };
  while (!pending.empty()) {
    Node node = old[pending.back()];
    const std::span<const NodeId> arguments = node.arguments();
    if (const auto next = std::ranges::find_if(arguments, is_missing); next != arguments.end()) {
      pending.push_back(*next);
      continue;
    }
    if (names_operand(info(node.opcode).attribute)) node.index = moved[node.index];
    values[pending.back()] = copy_node(builder, node, values);
    pending.pop_back();
  }
  return builder.release();
}

/// Checks the number of ranks, and drops their axis if nothing varies over it.
void settle_ranks(Definition& definition) {
  Program& program = definition.program;
  AxisSet used = 0;
  for (const Operand& operand : program.operands) used |= operand.axes;
  for (const Node& node : program.nodes) used |= node.varies | node.axes;
  if ((used & kPerRank) == 0) {
    program.axes.resize(2);
    definition.ranks.reset();
    return;
  }
  if (!definition.ranks)
    refuse_program(definition.name, "expected a top_k, to say how many ranks there are, got none");
  const Node& k = *definition.ranks;
  const double usual = k.opcode == Opcode::kScalar ? definition.defaults[k.index] : k.number;
  if (std::isnan(usual) && k.opcode == Opcode::kScalar) return;
  if (!(usual >= 0 && usual < 0x1p53) || usual != std::trunc(usual)) {
    refuse_program(definition.name,
                   formatted("top_k: expected a whole number of at least 0 as k, got {}", usual));
  }
}

}  // namespace

bool is_public(Opcode opcode) {
  using enum Opcode;
  constexpr std::array kPublic = {
      kConstant,   kScalar,     kCount,   kLoad,        kStore,       kNeg,         kAbs,
      kSqrt,       kExp,        kLog,     kAdd,         kSub,         kMul,         kDiv,
      kChainMul,   kChainDiv,   kMaximum, kFma,         kLess,        kLessEqual,   kEqual,
      kAnd,        kOr,         kNot,     kSelect,      kSum,         kMax,         kMoments,
      kRawMoments, kNormalized, kMean,    kRstd,        kExpSum,      kTop,         kTotal,
      kFloor,      kRound,      kIndex,   kRankLargest, kRankedValue, kRankedIndex, kArgmax,
      kKthLargest, kKthIndex,   kTake,    kSpread,      kCast};
  return is_composite(opcode) || std::ranges::count(kPublic, opcode) > 0;
}

std::string name_fault(std::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameLength && name[0] >= 'a' &&
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos) {
    return {};
  }
  return formatted(
      "expected a name of up to {} lower-case letters, digits and underscores that starts with a "
      "letter, got '{}'",
      kMaxNameLength, name.substr(0, 2 * kMaxNameLength));
}

std::string operand_fault(const Interface& interface, const Operand& operand) {
  if (std::string fault = new_name_fault(interface, operand.name); !fault.empty()) return fault;
  if (interface.operands.size() == kMaxOperands) {
    return formatted("'{}': more than {} tensors", operand.name, kMaxOperands);
  }
  if ((operand.axes & kPerRank) != 0 && operand.axes != (kPerRow | kPerRank))
    return formatted("'{}': expected ranks only for each row, and without columns", operand.name);
  const bool fits = operand.output ? is_cast_dtype(operand.dtype)
                                   : operand.dtype == DType::i64 || operand.dtype == DType::boolean;
  if (fits || is_float(operand.dtype)) return {};
  return formatted("'{}': expected floats, {} or i64, got {}", operand.name,
                   operand.output ? "i8, i32" : "bools", name_of(operand.dtype));
}

std::string axes_fault(const Program& program, const Node& node) {
  constexpr AxisSet kBoth = kPerColumn | kPerRank;
  const auto along = [&](int argument) { return program[node.args[argument]].varies & kBoth; };
  if ((infer_varies(program, node) & kBoth) == kBoth)
    return "it combines a value for each column with one for each of top_k's ranks";
  if (info(node.opcode).attribute != Attribute::kAxes) return {};
  if (node.type() == Type::kRanks) return node.axes == kPerRank ? "" : "expected the rank axis";
  if (node.axes != kPerColumn && node.axes != kPerRank) {
    if (node.opcode != Opcode::kSum && node.opcode != Opcode::kCount)
      return "expected the column axis alone";
    return node.axes == kPerRow ? "" : "expected one axis at a time";
  }
  if (node.form() == Form::kLeaf) return {};
  if (node.opcode == Opcode::kSpread) {
    return (along(0) & kPerColumn) == 0 && along(1) == kPerRank
               ? ""
               : "expected a value and a position for each rank";
  }
  if ((along(0) & ~node.axes) != 0) return "expected the axis that the value varies over";
  if (node.opcode == Opcode::kTake && along(1) == kPerColumn)
    return "expected a position for each row or each rank, got one for each column";
  if ((node.opcode == Opcode::kKthLargest || node.opcode == Opcode::kKthIndex) && along(1) != 0)
    return "expected a k that is fixed along the row";
  return {};
}

std::string ranks_fault(const std::optional<Node>& ranks, const Node& k) {
  if (k.opcode != Opcode::kScalar && k.opcode != Opcode::kConstant)
    return "expected an option or a number as k, since it is the length of the results";
  if (ranks && (ranks->opcode != k.opcode || ranks->index != k.index || ranks->number != k.number))
    return "expected the same k as in the rest of the formula";
  return {};
}

std::string scalar_fault(const Interface& interface, std::string_view name, double usual) {
  if (std::string fault = new_name_fault(interface, name); !fault.empty()) return fault;
  if (interface.scalars.size() == kMaxScalars) {
    return formatted("'{}': more than {} options", name, kMaxScalars);
  }
  const double size = std::abs(usual);
  using Limits = std::numeric_limits<float>;
  if (size > Limits::max() || (size > 0 && size < Limits::min())) {
    return formatted("'{}': expected 0 or a magnitude that f32 can hold, got {}", name, usual);
  }
  return {};
}

int data_operand(const Interface& interface) {
  return index_of(interface.operands, true, [](const Operand& operand) {
    return !operand.output && operand.axes == kPerElement && is_float(operand.dtype);
  });
}

Definition finish(Definition definition, const std::function<std::string(NodeId)>& place) {
  Program& program = definition.program;
  if (program.axes.size() > 3 || program.column_axes() != kPerColumn) {
    refuse_program(definition.name, "expected one row_axis, and then one column_axis");
  }
  if (data_operand(program) < 0) {
    refuse_program(definition.name,
                   "expected a float input for each element, which sets the shape, got none");
  }
  if (std::ranges::none_of(program.operands, &Operand::output)) {
    refuse_program(definition.name, "expected at least one output, got none");
  }
  if (place) check_nodes(definition, place);
  for (Operand& operand : program.operands) {
    if (is_float(operand.dtype) && !operand.is_cast) operand.dtype = DType::f32;
  }
  // The first pass may fold nodes, and leave their arguments unused.
  program = in_normal_order(in_normal_order(program));
  settle_ranks(definition);
  check_nodes(definition, {});
  verify(program, Purpose::kDefinition);
  return definition;
}

Value copy_node(Builder& builder, Node node, const std::vector<Value>& values) {
  for (NodeId& argument : node.args) {
    if (argument != kNoNode) argument = values[argument].id;
  }
  return builder.make(node);
}

void refuse_program(std::string_view name, const std::string& fault, ErrorCode code) {
  throw Error(code, formatted("{}: {}", name, fault));
}

}  // namespace rowjit::ir
