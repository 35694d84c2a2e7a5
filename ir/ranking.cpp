#include "ir/ranking.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/format.hpp"

namespace rowjit::ir {

std::string ranking_fault(const Program& program, NodeId id, NodeId ranks) {
  const Node& node = program[id];
  if (node.type() == Type::kRanks) {
    if (id != ranks) return "a program ranks at most once";
    if (program.axes.size() != 3 || program.column_axes() != kPerColumn || node.axes != kPerRank) {
      return "expected three axes: rows, columns and ranks; and to name the third";
    }
    const Node &x = program[node.args[0]], &k = program[node.args[1]];
    const bool fits = x.opcode == Opcode::kLoad && x.varies == kPerElement &&
                      is_float(program.operands[x.index].dtype) &&
                      (k.opcode == Opcode::kConstant || k.opcode == Opcode::kScalar);
    return fits ? ""
                : "expected an input of floats in rows and columns, and a constant or a scalar";
  }
  if (node.form() == Form::kLeaf || node.form() == Form::kRanked) return {};
  if (node.opcode != Opcode::kStore || program[node.args[0]].form() != Form::kRanked) {
    return "a program that ranks can only store the values and indices";
  }
  const DType dtype = program[node.args[0]].opcode == Opcode::kRankedIndex
                          ? DType::i64
                          : program.operands[program[program[ranks].args[0]].index].dtype;
  const auto stores_the_same = [&](const Node& other) {
    return other.opcode == Opcode::kStore &&
           program[other.args[0]].opcode == program[node.args[0]].opcode;
  };
  if (program.operands[node.index].dtype == dtype && node.varies == (kPerRow | kPerRank) &&
      std::none_of(program.nodes.data(), &node, stores_the_same)) {
    return {};
  }
  return formatted("expected one output of {} in rows and ranks", name_of(dtype));
}

std::optional<Ranking> find_ranking(const Program& program) {
  const NodeId id = program.find(Type::kRanks);
  if (id == kNoNode) return std::nullopt;
  const Node& ranks = program[id];
  const int x = program[ranks.args[0]].index;
  Ranking ranking = {.least = ranks.opcode == Opcode::kRankSmallest,
                     .dtype = program.operands[x].dtype,
                     .x = x,
                     .k = program[ranks.args[1]]};
  for (const Node& node : program.nodes) {
    if (node.opcode != Opcode::kStore) continue;
    const bool is_index = program[node.args[0]].opcode == Opcode::kRankedIndex;
    (is_index ? ranking.indices : ranking.values) = node.index;
  }
  return ranking;
}

std::string print(const Ranking& ranking, const Program& program) {
  const Node& k = ranking.k;
  return formatted(
      "select the {} {} of each row of {}\n",
      k.opcode == Opcode::kScalar ? program.scalars[k.index] : formatted("{}", k.number),
      ranking.least ? "smallest" : "largest", program.operands[ranking.x].name);
}

}  // namespace rowjit::ir
