// Cuts a Program that orders (ir/ordering.hpp) into the row values, which are f64, and the weights,
// which are vector code.
#pragma once

#include <string>
#include <vector>

#include "ir/program.hpp"

namespace rowjit::jit {

inline constexpr int kMaxWeightValues = 8;

/// A weight, without its floor.
struct Weight {
  /// Operand 0 is the key, then come the row values, and the last node stores the weight.
  ir::Program program;
  std::vector<ir::NodeId> values;  ///< Those row values, in the whole Program.
};

/// Works through each row alone. A weight of the form `select(key >= floor, w, 0)` is split, so
/// that a target can pass over the elements below the floor, and compute `w` once for several
/// floors.
struct OrderStage {
  struct Use {
    int weight = -1;
    ir::NodeId floor = ir::kNoNode;
  };

  ir::Program program;
  int key;  ///< Its operand.
  std::vector<Weight> weights = {};
  std::vector<Use> uses = {};  ///< For each node.

  [[nodiscard]] DType dtype() const { return program.operands[key].dtype; }
};

OrderStage cut_at_weights(const ir::Program& program, DType precision);
std::string print(const OrderStage& stage);

}  // namespace rowjit::jit
