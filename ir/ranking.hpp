// A Program with a `select_k`: what it may hold, and what it asks for.
#pragma once

#include <optional>
#include <string>

#include "ir/program.hpp"

namespace rowjit::ir {

/// For the verifier: why the node cannot be in a Program whose first node that ranks is `ranks`.
std::string ranking_fault(const Program& program, NodeId id, NodeId ranks);

struct Ranking {
  bool least;
  DType dtype;
  int x, values = -1, indices = -1;  ///< Operands, or -1 where the call leaves them out.
  Node k;                            ///< A constant or a scalar.
};

/// For a verified Program.
std::optional<Ranking> find_ranking(const Program& program);
std::string print(const Ranking& ranking, const Program& program);

}  // namespace rowjit::ir
