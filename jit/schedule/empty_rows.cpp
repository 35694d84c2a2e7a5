#include "jit/schedule/empty_rows.hpp"

#include "jit/schedule/rewriter.hpp"

namespace rowjit::jit {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;

class Emptier : public Rewriter<Emptier> {
 public:
  explicit Emptier(const ir::Program& program) : Rewriter(program, program) {}

  ir::Program run() {
    for (NodeId id = 0; id < old_.size(); ++id) {
      const bool is_output =
          old_[id].opcode == Opcode::kStore || old_[id].opcode == Opcode::kExpect;
      if (is_output && (old_[id].varies & old_.column_axes()) == 0) get(id);
    }
    return builder_.release();
  }

  [[nodiscard]] Needs needs(NodeId id) const { return is_along_row(id) ? kNoNeeds : old_[id].args; }

  ir::Value rewrite(NodeId id) {
    const Node& node = old_[id];
    if (!is_along_row(id)) return copy(node);
    if (node.opcode == Opcode::kRstd) return 1 / sqrt(get(old_[node.args[0]].args[1]));
    return node.opcode == Opcode::kMax ? -ir::kInfinity : 0;
  }

 private:
  /// Whether a node is a reduction along the row, or a part of one.
  [[nodiscard]] bool is_along_row(NodeId id) const {
    const Node& reduction = old_[old_[id].form() == ir::Form::kPart ? old_[id].args[0] : id];
    return reduction.form() == ir::Form::kReduction && (reduction.axes & old_.column_axes()) != 0;
  }
};

}  // namespace

ir::Program for_empty_rows(const ir::Program& program) { return Emptier(program).run(); }

}  // namespace rowjit::jit
