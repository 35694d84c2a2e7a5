// The kernels of a Program that ranks. prelude/select.cuh explains them. One Plan serves every
// length and any strides.
#pragma once

#include "jit/cuda/plan.hpp"

namespace rowjit::jit::cuda {

enum SelectKernel : std::uint8_t { kTakeTurns, kSift, kMerge };

inline constexpr int kSelectThreads = 256;
/// kSift reads a tile at a time, and holds two.
inline constexpr std::int64_t kSiftTile = 2048;

/// As SelectCall in the prelude.
struct SelectArguments {
  struct Operand {
    std::uint64_t data;
    std::int64_t step;
    ir::Binding::PerDimension strides;
  };
  Operand x, values, indices;
  ir::Binding::PerDimension extents;
  std::uint64_t from, to;
  std::int64_t rows, cols, k, span, runs, pitch;
  int rank, lane_bits;
};

/// Adds the one stage, and the source, to a Plan whose `selection` is set.
void generate_select(Plan& plan);

}  // namespace rowjit::jit::cuda
