// Decides where each value of an expanded Program is computed: in vector code or in a scalar stage.
//
// One value has one set of bits, wherever it is used, or an element might not equal its row's
// maximum. So a scalar stage rounds each value to f32, unless it is `wide`. For + - * / and sqrt
// that gives the bits of vector code. An exp, a log or an FMA is computed by one kind of code
// alone, which stores it for the other. Beside vector code in f64, nothing is rounded.
#pragma once

#include <vector>

#include "ir/program.hpp"

namespace rowjit::jit {

struct Placement {
  /// Scalar stages run at the even levels, and vector code at the odd ones.
  int level = 0;
  bool scalar = false;
  /// Vector code computes this row value, and a scalar stage must load it.
  bool from_vectors = false;
  bool in_scalar_stage = false;  ///< One computes it, and vector code may as well.
  bool uniform = false;          ///< It depends on no tensor.
  /// It keeps the range and precision of f64 in a scalar stage: it follows from integers, from a
  /// `widen`, or from what varies over only some row axes. Users' ops have no such values.
  bool wide = false;
};

constexpr int even(int level) { return (level + 1) & ~1; }

constexpr bool takes_position(ir::Opcode opcode) {
  using enum ir::Opcode;
  return opcode == kBefore || opcode == kAt || opcode == kLimit;
}

/// One for each node, or none if vector code can compute them all.
std::vector<Placement> place_values(const ir::Program& program);

}  // namespace rowjit::jit
