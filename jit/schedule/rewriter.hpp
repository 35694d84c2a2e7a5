#pragma once

#include <utility>
#include <vector>

#include "ir/builder.hpp"

namespace rowjit::jit {

/// The frame of a pass that builds one Program from another. Nodes are rewritten on demand, so
/// those that nothing asks for are dropped. `Pass` has `ir::Value rewrite(ir::NodeId)`.
template <class Pass>
class Rewriter {
 protected:
  /// The new value of an old node.
  ir::Value get(ir::NodeId id) {
    if (!reached(id)) {
      const ir::NodeId rewritten = builder_.id_of(static_cast<Pass*>(this)->rewrite(id));
      new_ids_[id] = rewritten;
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
};

}  // namespace rowjit::jit
