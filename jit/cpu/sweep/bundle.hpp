// The body of a sweep, for a few vectors at a time.
#pragma once

#include <array>
#include <span>

#include "jit/cpu/sweep/row_values.hpp"

namespace rowjit::jit::cpu {

/// Where a row starts. One may have an index only if the column is known.
struct Pointers {
  std::array<Address, kMaxStageOperands> operands;
  std::array<Address, kMaxKept> kept;
  bool scratch_is_padded = true;  ///< Kept values and partial sums are, to whole vectors.
  unsigned widened = 0;           ///< A bit for each operand that points at a copy in f32.
};

inline DType dtype_at(const Lowering& lowering, const Pointers& pointers, int operand) {
  return (pointers.widened >> operand & 1) != 0 ? lowering.b.lane() : lowering.dtype(operand);
}

/// One vector of a sweep.
struct Chunk {
  RowValues* row;
  const Pointers* pointers;
  /// For each of the sweep's reductions, what this chunk is added to; kNoReg to start afresh.
  std::span<Reg> chains;
  int offset;  ///< In elements, beyond the pointers and the column.
  Lanes lanes;
};

struct BundleOptions {
  Int column = 0;
  /// Lanes run across rows. The pointers then include the column, but for per-column operands.
  bool across_rows = false;
  bool chains_are_variables = false;
  bool steady = false;      ///< See boundaries.hpp. The chunks' rows have the steady values.
  Int stream = 0;           ///< Not 0 to store past the cache.
  Int prefetch_stores = 0;  ///< If they do not stream, how many bytes ahead to fetch their lines.
};

/// At most kMaxBundle chunks. Those at the same offset in different rows must follow each other.
void emit_bundle(Lowering& lowering, const Sweep& sweep, std::span<const Chunk> chunks,
                 const BundleOptions& options);

}  // namespace rowjit::jit::cpu
