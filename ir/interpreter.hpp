// Runs a Program in f64. This defines the meaning of the IR.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ir/program.hpp"

namespace rowjit::ir {

/// The sizes and memory of one run. The space has `rank` dimensions, each part of one of the
/// Program's axes.
struct Binding {
  using PerDimension = std::array<std::int64_t, kMaxRank>;
  struct View {
    std::byte* data = nullptr;
    PerDimension strides = {};  ///< In elements; 0 along the axes that the operand lacks.
  };

  int rank = 0;
  PerDimension extents = {};
  std::array<int, kMaxRank> axes = {};
  std::array<View, kMaxOperands> operands = {};
  std::array<double, kMaxScalars> scalars = {};
};

/// `program` must be verified. An output may be the very same view as an input over the same axes.
void interpret(const Program& program, const Binding& binding);

}  // namespace rowjit::ir
