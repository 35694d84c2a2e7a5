#pragma once

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "ir/builder.hpp"

namespace rowjit::jit {

/// Nodes of the old Program, and then kNoNode.
using Needs = std::array<ir::NodeId, 3>;
inline constexpr Needs kNoNeeds = {ir::kNoNode, ir::kNoNode, ir::kNoNode};

/// The frame of a pass that builds one Program from another. Nodes are rewritten on demand, so
/// those that nothing asks for are dropped. `Pass` has `ir::Value rewrite(ir::NodeId)`, and
/// `Needs needs(ir::NodeId)`: the nodes that this will ask for. Those are rewritten ahead of it, so
/// that a long chain takes no stack.
template <class Pass>
class Rewriter {
 protected:
  /// The new value of an old node.
  ir::Value get(ir::NodeId id) {
    Pass& pass = static_cast<Pass&>(*this);
    if (!reached(id)) pending_.push_back(id);
    while (!reached(id)) {
      const ir::NodeId next = pending_.back();
      const Needs needs = pass.needs(next);
      const auto missing = std::ranges::find_if(
          needs, [&](ir::NodeId need) { return need != ir::kNoNode && !reached(need); });
      if (missing != needs.end()) {
        pending_.push_back(*missing);
        continue;
      }
      pending_.pop_back();
      const ir::NodeId rewritten = builder_.id_of(pass.rewrite(next));
      new_ids_[next] = rewritten;
    }
    return {builder_, new_ids_[id]};
  }

  [[nodiscard]] bool reached(ir::NodeId id) const { return new_ids_[id] != ir::kNoNode; }

  /// Rewrites the revisions of the guesses that have been, unless those became something else.
  void get_revisions() {
    for (bool grew = true; std::exchange(grew, false);) {
      for (ir::NodeId id = 0; id < old_.size(); ++id) {
        const ir::NodeId guess = old_[id].args[0];
        if (old_[id].opcode != ir::Opcode::kRevise || reached(id) || !reached(guess) ||
            builder_.program()[new_ids_[guess]].opcode != ir::Opcode::kGuess) {
          continue;
        }
        get(id);
        grew = true;
      }
    }
  }

  /// The same node, on the new values of its arguments.
  ir::Value copy(ir::Node node) {
    for (ir::NodeId& argument : node.args) {
      if (argument != ir::kNoNode) argument = get(argument).id;
    }
    return builder_.make(node);
  }

 private:
  friend Pass;
  Rewriter(const ir::Program& old, ir::Interface interface)
      : old_(old), builder_(std::move(interface)), new_ids_(old.nodes.size(), ir::kNoNode) {}

  const ir::Program& old_;
  ir::Builder builder_;
  std::vector<ir::NodeId> new_ids_;
  std::vector<ir::NodeId> pending_;
};

}  // namespace rowjit::jit
