#include "jit/schedule/fuse.hpp"

#include <algorithm>

#include "jit/schedule/rewriter.hpp"

namespace rowjit::jit {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;
using ir::Value;

class Fuser : public Rewriter<Fuser> {
 public:
  Fuser(const ir::Program& program, UniformCode& uniforms)
      : Rewriter(program, program), uniforms_(uniforms), facts_(program.nodes.size()) {
    // Only the stages of a group can read a tensor of one element.
    const bool keyed = program.grouping() != ir::kNoNode;
    for (NodeId id = 0; id < program.size(); ++id) {
      const Node& node = program[id];
      const bool is_number = node.opcode == Opcode::kLoad ? keyed && node.varies == 0
                                                          : node.type() == ir::Type::kFloat;
      bool uniform =
          node.form() == ir::Form::kElementwise || (node.form() == ir::Form::kLeaf && is_number);
      for (const NodeId argument : node.arguments()) {
        if (node.opcode != Opcode::kStore && node.opcode != Opcode::kScatter)
          ++facts_[argument].uses;
        uniform = uniform && facts_[argument].uniform;
      }
      facts_[id].uniform = uniform;
    }
  }

  ir::Program run() {
    for (NodeId id = 0; id < old_.size(); ++id) {
      if (old_[id].form() == ir::Form::kEffect) get(id);
    }
    return builder_.release();
  }

  Value rewrite(NodeId id) {
    const Node& node = old_[id];
    if (facts_[id].uniform && node.opcode != Opcode::kConstant) {
      const Value slot =
          builder_.make({.opcode = Opcode::kUniform, .index = uniforms_.add(old_, id)});
      return node.type() == ir::Type::kBool ? slot > 0 : slot;
    }
    const NodeId a = node.args[0], b = node.args[1];
    if (node.opcode == Opcode::kAdd) {
      if (is_product(a, node)) return multiply_add(a, false, b, false);
      if (is_product(b, node)) return multiply_add(b, false, a, false);
    }
    // A subtraction is turned into an addition where the negation leaves the inner loop. Unlike
    // a - b, that can take `a` straight from memory.
    if (node.opcode == Opcode::kSub) {
      if (is_product(a, node) && varies_less(b, node)) return multiply_add(a, false, b, true);
      if (is_product(b, node) && varies_less(factors(b)[1], node)) {
        return multiply_add(b, true, a, false);
      }
      if (varies_less(b, node)) return in_order(Opcode::kAdd, a, b, true, 0);
    }
    if (node.opcode == Opcode::kSum && is_product(a, old_[a])) {
      return in_order(Opcode::kDot, old_[a].args[0], old_[a].args[1], false, node.axes);
    }
    return copy(node);
  }

 private:
  struct Facts {
    // In the whole formula, stores apart, so that no result depends on which others are wanted.
    int uses = 0;
    bool uniform = false;
  };

  // A product with a second use stays whole: fused into one of them, it would not cancel against
  // the other.
  [[nodiscard]] bool is_product(NodeId id, const Node& user) const {
    return old_[id].opcode == Opcode::kMul && facts_[id].uses == 1 && !facts_[id].uniform &&
           old_[id].varies == user.varies;
  }

  [[nodiscard]] bool varies_less(NodeId id, const Node& user) const {
    return (user.varies & ~old_[id].varies & old_.column_axes()) != 0;
  }

  /// Of a product, with one that is fixed along the row last.
  [[nodiscard]] std::array<NodeId, 2> factors(NodeId id) const {
    const Node& node = old_[id];
    if (varies_less(node.args[0], node)) return {node.args[1], node.args[0]};
    return {node.args[0], node.args[1]};
  }

  Value signed_value(NodeId id, bool negate) { return negate ? -get(id) : get(id); }

  Value in_order(Opcode opcode, NodeId a, NodeId b, bool negate_b, ir::AxisSet axes) {
    return ir::apply(opcode, {get(a), signed_value(b, negate_b)}, axes);
  }

  Value multiply_add(NodeId product, bool negate_product, NodeId term, bool negate_term) {
    const auto [a, b] = factors(product);
    return ir::apply(Opcode::kFma,
                     {get(a), signed_value(b, negate_product), signed_value(term, negate_term)});
  }

  UniformCode& uniforms_;
  std::vector<Facts> facts_;
};

}  // namespace

ir::Program fuse(const ir::Program& program, UniformCode& uniforms) {
  uniforms.start_program();
  return Fuser(program, uniforms).run();
}

}  // namespace rowjit::jit
