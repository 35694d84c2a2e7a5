#pragma once

#include <cstddef>
#include <vector>

#include "ir/program.hpp"

namespace rowjit::ir {

/// Walks from `root` through the arguments, in their order. It goes into a node only if enter(id)
/// is true, and calls leave(id) once that node's arguments are done. It does not recurse, so a long
/// chain fits on a thread with a small stack.
template <class Enter, class Leave>
void depth_first(const Program& program, NodeId root, Enter enter, Leave leave) {
  if (!enter(root)) return;
  struct Visit {
    NodeId id;
    std::size_t arguments_done = 0;
  };
  std::vector<Visit> path;
  path.reserve(32);
  path.push_back({root});
  while (!path.empty()) {
    Visit& visit = path.back();
    const std::span<const NodeId> arguments = program[visit.id].arguments();
    if (visit.arguments_done == arguments.size()) {
      leave(visit.id);
      path.pop_back();
    } else if (const NodeId argument = arguments[visit.arguments_done++]; enter(argument)) {
      path.push_back({argument});
    }
  }
}

}  // namespace rowjit::ir
