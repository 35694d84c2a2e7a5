#include "jit/schedule/weights.hpp"

#include "base/format.hpp"
#include "ir/ordering.hpp"
#include "ir/text.hpp"
#include "jit/schedule/expand.hpp"
#include "jit/schedule/rewriter.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;

class WeightCutter : public Rewriter<WeightCutter> {
 public:
  WeightCutter(const ir::Program& program, DType precision, NodeId root)
      : Rewriter(program, {program.axes, {{"key", precision, ir::kPerElement}}, {}}),
        precision_(precision),
        root_(root) {}

  Weight run() {
    const ir::Value weight = get(root_);
    builder_.store(builder_.declare({"weight", precision_, ir::kPerElement, true}), weight);
    return {expand(builder_.release(), precision_, {}), std::move(values_)};
  }

  [[nodiscard]] Needs needs(NodeId id) const {
    return old_[id].varies == ir::kPerElement ? old_[id].args : kNoNeeds;
  }

  ir::Value rewrite(NodeId id) {
    Node node = old_[id];
    if (node.opcode == Opcode::kConstant) return builder_.make(node);
    if (node.varies == ir::kPerElement) {
      // A weight is at most 1.
      if (id == root_ && node.opcode == Opcode::kExp) node.opcode = Opcode::kExpNonPositive;
      return node.opcode == Opcode::kLoad ? builder_.load(0) : copy(node);
    }
    if (values_.size() == kMaxWeightValues)
      unsupported(formatted("a weight of more than {} row values", kMaxWeightValues));
    values_.push_back(id);
    const ir::Value value =
        builder_.load(builder_.declare({formatted("v{}", id), precision_, ir::kPerRow}));
    return node.type() == ir::Type::kBool ? value > 0 : value;
  }

 private:
  DType precision_;
  NodeId root_;
  std::vector<NodeId> values_;
};

/// The row value in `select(key >= floor, w, 0)`, or kNoNode.
NodeId floor_of(const ir::Program& program, const Node& weight) {
  if (weight.opcode != Opcode::kSelect) return ir::kNoNode;
  const Node &test = program[weight.args[0]], &otherwise = program[weight.args[2]];
  const bool has_floor = test.opcode == Opcode::kLessEqual && test.varies == ir::kPerElement &&
                         program[test.args[0]].varies != ir::kPerElement &&
                         program[test.args[1]].opcode == Opcode::kLoad &&
                         otherwise.opcode == Opcode::kConstant && otherwise.number == 0;
  return has_floor ? test.args[0] : ir::kNoNode;
}

}  // namespace

OrderStage cut_at_weights(const ir::Program& program, DType precision) {
  OrderStage stage = {program, ir::key_operand(program)};
  std::vector<NodeId> roots;
  for (const Node& node : program.nodes) {
    OrderStage::Use& use = stage.uses.emplace_back();
    NodeId root = ir::weight_of(node);
    if (root == ir::kNoNode) continue;
    use.floor = floor_of(program, program[root]);
    if (use.floor != ir::kNoNode) root = program[root].args[1];
    if (ir::index_of(roots, root) < 0) {
      roots.push_back(root);
      stage.weights.push_back(WeightCutter(program, precision, root).run());
    }
    use.weight = ir::index_of(roots, root);
  }
  return stage;
}

std::string print(const OrderStage& stage) {
  std::string text = "each row alone, with its values in f64\n";
  for (NodeId id = 0; id < stage.program.size(); ++id) {
    const auto [weight, floor] = stage.uses[id];
    if (stage.program[id].varies == ir::kPerElement) continue;
    text += "    " + ir::print(stage.program, id);
    if (weight >= 0) text += formatted("  <- weight {}", weight);
    text += floor == ir::kNoNode ? "\n" : formatted(" from %{}\n", floor);
  }
  for (std::size_t number = 0; number < stage.weights.size(); ++number) {
    const ir::Program& program = stage.weights[number].program;
    text += formatted("  weight {}:\n", number);
    for (NodeId id = 0; id < program.size(); ++id) text += "    " + ir::print(program, id) + "\n";
  }
  return text;
}

}  // namespace rowjit::jit
