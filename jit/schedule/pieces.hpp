// Takes out of a Program the row values that vector code cannot or should not compute: those that
// come from integers, indices, picks, operands over only some row axes, and reductions across rows.
// So are the reductions of what is the same in every row, and the values for each column that
// follow from them. They are few beside the elements, and are computed in f64, which holds counts
// and indices exactly. placement.hpp decides which they are.
#pragma once

#include <optional>
#include <vector>

#include "ir/program.hpp"
#include "jit/outline.hpp"

namespace rowjit::jit {

struct Piece {
  /// It has the axes of the whole. If it is for vector code, its positions are loads of i32.
  ScalarStage stage;
  bool is_scalar;
  std::vector<Source> sources;  ///< One for each of its operands.
  std::vector<bool> fusible;    ///< One for each of its nodes: see find_fusible.
};

/// `program` is expanded. The pieces run in order, and only the last one for vector code stores
/// elements. Gives none if all is for vector code.
std::vector<Piece> cut_into_pieces(const ir::Program& program, const std::vector<bool>& fusible,
                                   std::vector<Handed>& handed);

}  // namespace rowjit::jit
