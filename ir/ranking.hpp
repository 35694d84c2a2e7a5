// A Program that is to run, with a `top_k`, an `argmax` or a `spread`: what it may hold, and what
// it asks for. ir/user/steps.hpp cuts any other formula that ranks into such Programs and plain
// ones.
#pragma once

#include <cmath>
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
  bool spreads = false;  ///< The reverse: x gets the values at the indices, and 0 elsewhere.

  /// Whether `a` comes ahead of `b`, whatever their columns. NaN is the largest.
  [[nodiscard]] bool prefers(double a, double b) const {
    const double high = least ? b : a, low = least ? a : b;
    return std::isnan(high) ? !std::isnan(low) : high > low;
  }
};

/// For a verified Program.
std::optional<Ranking> find_ranking(const Program& program);
std::string print(const Ranking& ranking, const Program& program);

}  // namespace rowjit::ir
