// The kernel of a scalar stage. prelude/scalar.cuh has its frame.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "jit/cuda/plan.hpp"

namespace rowjit::jit::cuda {

inline constexpr int kScalarThreads = 128;
/// A reduction with one result is shared among at most this many warps.
inline constexpr int kMostScalarWarps = 1024;

/// As in the prelude. The kernel takes only the operands that it has.
struct ScalarArguments {
  struct Operand {
    std::uint64_t data;
    ir::Binding::PerDimension strides;  ///< In bytes.
    std::uint64_t name;                 ///< For a Fault. It is not 0.
  };
  ir::Binding::PerDimension extents;
  std::array<std::int64_t, ir::kMaxAxes> axis_extents;
  std::array<double, ir::kMaxScalars> scalars;
  std::uint64_t stopped, arrivals, partials, fault;
  std::array<int, ir::kMaxDimensions> axes;
  int rank, lanes, warps;
  std::array<Operand, kMaxStageOperands> operands;
};

std::string print_scalar_stage(const Stage& stage, const ScalarStage& scalar);

}  // namespace rowjit::jit::cuda
