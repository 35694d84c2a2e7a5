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
  Fuser(const ir::Program& program, const std::vector<bool>& fusible, UniformCode& uniforms)
      : Rewriter(program, program),
        fusible_(fusible),
        uniforms_(uniforms),
        is_uniform_(program.nodes.size()) {
    // Only the stages of a group can read a tensor of one element.
    const bool keyed = program.grouping() != ir::kNoNode;
    for (NodeId id = 0; id < program.size(); ++id) {
      const Node& node = program[id];
      const bool is_number = node.opcode == Opcode::kLoad ? keyed && node.varies == 0
                                                          : node.type() == ir::Type::kFloat;
      is_uniform_[id] =
          (node.form() == ir::Form::kElementwise ||
           (node.form() == ir::Form::kLeaf && is_number)) &&
          std::ranges::all_of(node.arguments(), [&](NodeId other) { return is_uniform_[other]; });
    }
  }

  ir::Program run() {
    for (NodeId id = 0; id < old_.size(); ++id) {
      if (old_[id].form() == ir::Form::kEffect) get(id);
    }
    return builder_.release();
  }

  [[nodiscard]] Needs needs(NodeId id) const {
    if (is_uniform_[id]) return kNoNeeds;
    const Node& node = old_[id];
    const int side = fused_side(node);
    if (side < 0) return node.args;
    const auto [a, b] = factors(node.args[side]);
    return {a, b, node.args[1 - side]};
  }

  Value rewrite(NodeId id) {
    const Node& node = old_[id];
    if (is_uniform_[id] && node.opcode != Opcode::kConstant) {
      const Value slot =
          builder_.make({.opcode = Opcode::kUniform, .index = uniforms_.add(old_, id)});
      return node.type() == ir::Type::kBool ? slot > 0 : slot;
    }
    const bool subtracts = node.opcode == Opcode::kSub;
    if (const int side = fused_side(node); side >= 0) {
      const auto [a, b, term] = needs(id);
      if (node.opcode == Opcode::kSum) return ir::apply(Opcode::kDot, {get(a), get(b)}, node.axes);
      return ir::apply(Opcode::kFma, {get(a), signed_value(b, subtracts && side == 1),
                                      signed_value(term, subtracts && side == 0)});
    }
    // A subtraction is turned into an addition where the negation leaves the inner loop. Unlike
    // a - b, that can take `a` straight from memory.
    if (subtracts && varies_less(node.args[1], node)) return get(node.args[0]) + -get(node.args[1]);
    return copy(node);
  }

 private:
  /// Which argument of a node is a product that becomes a part of it, or -1.
  [[nodiscard]] int fused_side(const Node& node) const {
    const NodeId a = node.args[0], b = node.args[1];
    switch (node.opcode) {
      case Opcode::kAdd:
        return is_product(a, node) ? 0 : is_product(b, node) ? 1 : -1;
      case Opcode::kSub:
        if (is_product(a, node) && varies_less(b, node)) return 0;
        return is_product(b, node) && varies_less(factors(b)[1], node) ? 1 : -1;
      case Opcode::kSum:
        return is_product(a, old_[a]) ? 0 : -1;
      default:
        return -1;
    }
  }

  [[nodiscard]] bool is_product(NodeId id, const Node& user) const {
    return fusible_[id] && !is_uniform_[id] && old_[id].varies == user.varies;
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

  const std::vector<bool>& fusible_;
  UniformCode& uniforms_;
  std::vector<bool> is_uniform_;
};

}  // namespace

// A product with a second use stays whole: fused into one of them, it would not cancel against the
// other. Stores do not count, so that no result depends on which outputs a call has.
std::vector<bool> find_fusible(const ir::Program& program) {
  std::vector<bool> used(program.nodes.size()), fusible(program.nodes.size());
  for (const Node& node : program.nodes) {
    if (node.opcode == Opcode::kStore || node.opcode == Opcode::kScatter) continue;
    for (const NodeId argument : node.arguments()) {
      fusible[argument] = program[argument].opcode == Opcode::kMul && !used[argument];
      used[argument] = true;
    }
  }
  return fusible;
}

ir::Program fuse(const ir::Program& program, const std::vector<bool>& fusible,
                 UniformCode& uniforms) {
  uniforms.start_program();
  return Fuser(program, fusible, uniforms).run();
}

}  // namespace rowjit::jit
