#include "ir/ranking.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/format.hpp"

namespace rowjit::ir {
namespace {

bool is_index(const Node& node) {
  return node.opcode == Opcode::kRankedIndex || node.opcode == Opcode::kArgmax;
}

std::string selection_fault(const Program& program, const Node& node) {
  if (node.axes != (node.opcode == Opcode::kArgmax ? kPerColumn : kPerRank))
    return "expected the axis of its results";
  const Node& x = program[node.args[0]];
  const bool has_k = node.opcode == Opcode::kArgmax ||
                     program[node.args[1]].opcode == Opcode::kConstant ||
                     program[node.args[1]].opcode == Opcode::kScalar;
  const bool fits = x.opcode == Opcode::kLoad && x.varies == kPerElement &&
                    is_float(program.operands[x.index].dtype) && has_k;
  return fits ? "" : "expected an input of floats in rows and columns, and a constant or a scalar";
}

bool loads_ranks(const Program& program, NodeId id, DType dtype) {
  const Node& node = program[id];
  return node.opcode == Opcode::kLoad && node.varies == (kPerRow | kPerRank) &&
         program.operands[node.index].dtype == dtype;
}

}  // namespace

std::string ranking_fault(const Program& program, NodeId id, NodeId ranks) {
  const Node& node = program[id];
  if (node.form() == Form::kRanked && node.axes != 0) {
    if (id != ranks) return "a program ranks at most once";
    if (node.opcode > Opcode::kArgmax && node.opcode != Opcode::kSpread)
      return "only a user's op may have it";
    if (program.axes.size() != 3 || program.column_axes() != kPerColumn)
      return "expected three axes: rows, columns and ranks";
    return node.opcode == Opcode::kSpread ? "" : selection_fault(program, node);
  }
  if (node.form() == Form::kLeaf || node.form() == Form::kRanked) return {};
  if (node.opcode != Opcode::kStore || program[node.args[0]].form() != Form::kRanked) {
    return "a program that ranks can only store the values and indices";
  }
  const Node& stored = program[node.args[0]];
  const DType own = program.operands[node.index].dtype;
  if (stored.opcode == Opcode::kSpread) {
    const bool fits = (own == DType::f32 || own == DType::f64) && stored.axes == kPerColumn &&
                      node.varies == kPerElement && !program.scalars.empty() &&
                      loads_ranks(program, stored.args[0], own) &&
                      loads_ranks(program, stored.args[1], DType::i64);
    return fits ? "" : "expected an input of values like the output, and one of i64";
  }
  const DType dtype =
      is_index(stored) ? DType::i64 : program.operands[program[program[ranks].args[0]].index].dtype;
  const auto stores_the_same = [&](const Node& other) {
    return other.opcode == Opcode::kStore && program[other.args[0]].opcode == stored.opcode;
  };
  if (own == dtype && node.varies == (kPerRow | kPerRank) &&
      std::none_of(program.nodes.data(), &node, stores_the_same)) {
    return {};
  }
  return formatted("expected one output of {} in rows and ranks", name_of(dtype));
}

std::optional<Ranking> find_ranking(const Program& program) {
  const NodeId id = index_of(program.nodes, Form::kRanked, &Node::form);
  if (id == kNoNode) return std::nullopt;
  const Node& ranks = program[id];
  const int first = program[ranks.args[0]].index;
  Ranking ranking = {.least = ranks.opcode == Opcode::kRankSmallest,
                     .dtype = program.operands[first].dtype,
                     .x = first,
                     .k = ranks.type() == Type::kRanks ? program[ranks.args[1]] : Node{.number = 1},
                     .spreads = ranks.opcode == Opcode::kSpread};
  if (ranking.spreads) {
    ranking.values = first;
    ranking.indices = program[ranks.args[1]].index;
    ranking.k = {.opcode = Opcode::kScalar};
  }
  for (const Node& node : program.nodes) {
    if (node.opcode != Opcode::kStore) continue;
    int& operand = ranking.spreads                   ? ranking.x
                   : is_index(program[node.args[0]]) ? ranking.indices
                                                     : ranking.values;
    operand = node.index;
  }
  return ranking;
}

std::string print(const Ranking& ranking, const Program& program) {
  const Node& k = ranking.k;
  const std::string count =
      k.opcode == Opcode::kScalar ? program.scalars[k.index] : formatted("{}", k.number);
  const std::string& x = program.operands[ranking.x].name;
  if (ranking.spreads) return formatted("spread {} values along each row of {}\n", count, x);
  return formatted("select the {} {} of each row of {}\n", count,
                   ranking.least ? "smallest" : "largest", x);
}

}  // namespace rowjit::ir
