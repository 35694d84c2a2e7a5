#include "ir/interpret/passes.hpp"

#include <algorithm>

namespace rowjit::ir {
namespace {

using Flags = std::vector<bool>;

/// Flags `wanted` and what they need.
Flags needed_by(const Program& program, std::span<const NodeId> wanted, bool behind_reductions) {
  Flags needed(program.nodes.size());
  for (const NodeId id : wanted) needed[id] = true;
  for (NodeId id = program.size() - 1; id >= 0; --id) {
    const Node& node = program[id];
    if (!needed[id] || (node.form() == Form::kReduction && !behind_reductions)) continue;
    for (const NodeId argument : node.arguments()) needed[argument] = true;
    if (node.opcode == Opcode::kNormalized) needed[program[node.args[0]].args[0]] = true;
  }
  return needed;
}

template <class Test>
std::vector<NodeId> nodes_where(const Program& program, Test test) {
  std::vector<NodeId> ids;
  for (NodeId id = 0; id < program.size(); ++id) {
    if (test(program[id])) ids.push_back(id);
  }
  return ids;
}

void list_steps(const Program& program, std::vector<NodeId> wanted, Pass& pass) {
  for (const NodeId root : pass.roots) {
    const Node& node = program[root];
    wanted.push_back(node.form() == Form::kReduction ? node.args[0] : root);
  }
  const std::span limit(&pass.limit, pass.limit == kNoNode ? 0 : 1);
  const Flags first = needed_by(program, limit, false), rest = needed_by(program, wanted, false);
  // The limit says which elements to load, so it comes before them.
  enum Turn : std::uint8_t { kFixed, kForLimit, kRest };
  for (const Turn turn : {kFixed, kForLimit, kRest}) {
    for (NodeId id = 0; id < program.size(); ++id) {
      const Type type = program[id].type();
      const bool is_limit = id == pass.limit;
      const bool has_value = type == Type::kFloat || type == Type::kBool || is_limit;
      const Turn own = program[id].varies == 0 && !is_limit ? kFixed
                       : first[id]                          ? kForLimit
                                                            : kRest;
      if (has_value && own == turn && (first[id] || rest[id])) pass.steps.push_back(id);
    }
    if (turn == kFixed) pass.fixed = pass.steps.size();
  }
}

/// Whether a sum that has a pass of its own could join `last`.
bool joins(const Program& program, const Pass& own, const Pass& last) {
  const Node& sum = program[own.roots[0]];
  if (sum.opcode != Opcode::kSum || own.axes != last.axes || own.limit != last.limit) return false;
  const Flags needed = needed_by(program, sum.arguments(), false);
  return std::ranges::all_of(last.roots, [&](NodeId root) {
    return program[root].opcode == Opcode::kSum && !needed[root];
  });
}

}  // namespace

std::vector<Pass> plan_passes(const Program& program) {
  const NodeId limit = program.find(Opcode::kLimit);
  const auto limit_for = [&](AxisSet axes) { return axes == program.all_axes() ? limit : kNoNode; };
  const Flags live = needed_by(
      program, nodes_where(program, [](const Node& node) { return node.form() == Form::kEffect; }),
      true);
  std::vector<Pass> passes;
  for (NodeId id = 0; id < program.size(); ++id) {
    const Node& node = program[id];
    if (node.opcode == Opcode::kExpect)
      passes.push_back({node.varies, limit_for(node.varies), {id}});
    if (!live[id] || node.form() != Form::kReduction) continue;
    if (node.type() == Type::kMoments)
      list_steps(program, {node.args[1]}, passes.emplace_back(Pass{0, kNoNode, {}}));
    Pass own = {static_cast<AxisSet>(node.varies | node.axes),
                limit_for(program[node.args[0]].varies),
                {id}};
    if (!passes.empty() && joins(program, own, passes.back())) {
      passes.back().roots.push_back(id);
    } else {
      passes.push_back(std::move(own));
    }
  }
  for (Pass& pass : passes) {
    if (!pass.roots.empty()) list_steps(program, {}, pass);
  }
  // Outputs over fewer axes go first, as they may pick from an input that a later one replaces.
  for (unsigned axes = 0; axes <= program.all_axes(); ++axes) {
    Pass pass = {static_cast<AxisSet>(axes), limit_for(axes),
                 nodes_where(program, [&](const Node& node) {
                   return node.opcode == Opcode::kStore && node.varies == axes;
                 })};
    if (pass.roots.empty()) continue;
    const auto is_pad = [&](const Node& node) {
      return node.opcode == Opcode::kPad && pass.limit != kNoNode;
    };
    list_steps(program, nodes_where(program, is_pad), pass);
    passes.push_back(std::move(pass));
  }
  return passes;
}

}  // namespace rowjit::ir
