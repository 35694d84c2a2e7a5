#include "jit/schedule/placement.hpp"

#include <algorithm>
#include <utility>

#include "base/elements.hpp"

namespace rowjit::jit {
namespace {

using ir::AxisSet;
using ir::Form;
using ir::Node;
using ir::NodeId;
using ir::Opcode;

/// Whether it stores a column's number as an integer, or compares that with one number for all
/// rows. Floats of f32 could not tell the later columns of a long row apart.
bool needs_exact_column(const ir::Program& program, const Node& node) {
  if (node.varies != program.column_axes()) return false;
  const auto is_index = [&](int i) { return program[node.args[i]].opcode == Opcode::kIndex; };
  const auto is_fixed = [&](int i) { return program[node.args[i]].varies == 0; };
  if (node.opcode == Opcode::kStore)
    return is_index(0) && is_integer(program.operands[node.index].dtype);
  return node.type() == ir::Type::kBool && node.arguments().size() == 2 &&
         ((is_index(0) && is_fixed(1)) || (is_index(1) && is_fixed(0)));
}

/// Whether a node is for a scalar stage, whatever its arguments.
bool needs_scalar_stage(const ir::Program& program, const Node& node) {
  const AxisSet rows = program.row_axes(), columns = program.column_axes();
  if (needs_exact_column(program, node)) return true;
  switch (node.opcode) {
    case Opcode::kLoad:
    case Opcode::kStore:
      return (node.varies & columns) == 0 &&
             (node.varies != rows || !is_float(program.operands[node.index].dtype));
    case Opcode::kCount:
      return node.axes != rows && node.axes != columns;
    case Opcode::kSum:
    case Opcode::kFastMax:
      return (node.varies & columns) == 0 && (node.axes != columns || node.varies == 0);
    default:
      return node.opcode == Opcode::kIndex || node.opcode == Opcode::kPick ||
             node.opcode == Opcode::kExpect || node.opcode == Opcode::kWiden;
  }
}

/// Whether a node is wide, whatever its arguments.
bool starts_wide(const ir::Program& program, const Node& node) {
  const AxisSet rows = node.varies & program.row_axes();
  if (rows != 0 && rows != program.row_axes()) return true;
  if (node.opcode == Opcode::kCount) return needs_scalar_stage(program, node);
  if (node.opcode == Opcode::kLoad) {
    const DType dtype = program.operands[node.index].dtype;
    return is_integer(dtype) || dtype == DType::f64;
  }
  return node.opcode == Opcode::kIndex || node.opcode == Opcode::kWiden;
}

/// Whether f64, rounded to f32, may give other bits than vector code.
bool is_irreproducible(Opcode opcode) {
  return opcode == Opcode::kExp || opcode == Opcode::kExpNonPositive || opcode == Opcode::kLog ||
         opcode == Opcode::kFma;
}

class Placer {
 public:
  explicit Placer(const ir::Program& program) : program_(program), facts_(program.nodes.size()) {}

  std::vector<Placement> run() {
    while (find_levels() || claim_for_scalar_stages()) {
    }
    return {facts_.begin(), facts_.end()};
  }

 private:
  struct Facts : Placement {
    bool needs_column_sums = false;  // Those stay within a VectorSection.
    bool after_columns = false;      // It follows a scalar stage's reduction along the columns.
    bool claimed = false;            // A scalar stage needs it, and vector code cannot store it.
  };

  /// Gives whether it must be run again, because a guess has moved to the level of its test.
  bool find_levels() {
    bool moved = false;
    for (NodeId id = 0; id < program_.size(); ++id) {
      const Node& node = program_[id];
      Facts& facts = facts_[id];
      const auto follows = [&](bool Facts::* fact) {
        return std::ranges::any_of(node.arguments(), [&](NodeId i) { return facts_[i].*fact; });
      };
      bool uniform = node.varies == 0 && node.opcode != Opcode::kLoad &&
                     (node.form() == Form::kLeaf || node.form() == Form::kElementwise);
      for (const NodeId argument : node.arguments()) {
        facts.level = std::max(facts.level, facts_[argument].level);
        uniform = uniform && facts_[argument].uniform;
      }
      const bool along_row = (node.varies & program_.column_axes()) != 0;
      const bool on_column_sums = follows(&Facts::needs_column_sums);
      const bool after_columns = follows(&Facts::after_columns);
      const bool measures = node.form() == Form::kReduction || node.form() == Form::kGuess;
      facts.needs_column_sums = along_row && (on_column_sums || measures);
      facts.scalar = (facts.claimed || needs_scalar_stage(program_, node)) && !on_column_sums;
      if (facts.scalar || takes_position(node.opcode)) {
        facts.level = even(facts.level);
      } else if (measures) {
        facts.level |= 1;
      } else if (node.opcode == Opcode::kRevise) {
        facts.level |= 1;
        moved = std::exchange(facts_[node.args[0]].level, facts.level) != facts.level || moved;
      } else {
        // Such as the softmax of a weight, which is then not computed again for each row.
        const bool with_its_reduction = after_columns && !on_column_sums &&
                                        node.varies == program_.column_axes() &&
                                        node.form() == Form::kElementwise;
        facts.scalar =
            follows(&Facts::scalar) && (!along_row || with_its_reduction) && facts.level % 2 == 0;
      }
      const bool along_columns = node.form() == Form::kReduction && !along_row &&
                                 (node.axes & program_.column_axes()) != 0;
      facts.after_columns = facts.scalar && (after_columns || along_columns);
      facts.uniform = uniform && !facts.scalar;
      facts.wide =
          (facts.scalar || !measures) && (starts_wide(program_, node) || follows(&Facts::wide));
      // A choice among row values is cheaper to store than all that it chooses from.
      const bool is_stored = is_irreproducible(node.opcode) || node.opcode == Opcode::kSelect;
      facts.from_vectors = !facts.scalar && !along_row &&
                           (measures || (is_stored && !facts.wide && facts.level % 2 == 1));
    }
    return moved;
  }

  /// Moves to the scalar stages what they need and would round in another way than vector code.
  /// Gives whether there was any. Nodes that no output needs count too, so that no result depends
  /// on which outputs a call has.
  bool claim_for_scalar_stages() {
    bool found = false;
    std::vector<bool> needed(program_.nodes.size());
    for (NodeId id = program_.size() - 1; id >= 0; --id) {
      const Node& node = program_[id];
      Facts& facts = facts_[id];
      facts.in_scalar_stage = facts.scalar || (needed[id] && !facts.from_vectors);
      if (!facts.in_scalar_stage && !takes_position(node.opcode)) continue;
      if (!facts.scalar && !facts.wide && !facts.uniform && is_irreproducible(node.opcode))
        found = !std::exchange(facts.claimed, true) || found;
      for (const NodeId argument : node.arguments()) needed[argument] = true;
    }
    return found;
  }

  const ir::Program& program_;
  std::vector<Facts> facts_;
};

}  // namespace

std::vector<Placement> place_values(const ir::Program& program) {
  const auto is_unusual = [&](const Node& node) {
    return needs_scalar_stage(program, node) || takes_position(node.opcode);
  };
  if (std::ranges::none_of(program.nodes, is_unusual)) return {};
  return Placer(program).run();
}

}  // namespace rowjit::jit
