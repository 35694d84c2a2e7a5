// A Program with a `select_k`: what it may hold, and what it asks for.
#pragma once

#include <optional>
#include <string>

#include "ir/program.hpp"

namespace rowjit::ir {

/// For the verifier: why the node cannot be in a Program whose first ranking is `ranking`.
std::string selection_fault(const Program& program, NodeId id, NodeId ranking);

struct Selection {
  bool least;
  DType dtype;
  int x, values = -1, indices = -1;  ///< Operands, or -1 where they are not wanted.
  Node k;                            ///< A constant or a scalar.
};

/// For a verified Program.
std::optional<Selection> find_selection(const Program& program);
std::string print(const Selection& selection, const Program& program);

}  // namespace rowjit::ir
