// The GPU's kernels for a Program that groups keys. The structs are those of prelude/keys.cuh.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "jit/cuda/plan.hpp"

namespace rowjit::jit::cuda {

inline constexpr int kGridThreads = 1024, kMostGridBlocks = 256, kDigits = 256, kRowThreads = 256;
inline constexpr std::int64_t kStateBytes = 96 + 4 * kMostGridBlocks;

struct Fault {
  std::uint64_t operand;
  std::int64_t position, limit, value;
};

struct KeyedArguments {
  struct Operand {
    std::uint64_t data;
    ir::PerAxis row_strides;
    std::int64_t column_stride;
    std::uint64_t name;  ///< For a Fault. It is not 0.
  };
  std::int64_t cols, entries;
  ir::PerAxis extents;
  Integers integers;
  std::array<double, ir::kMaxScalars> scalars;
  Uniforms uniforms;
  int positions, rank, chain_bits;
  std::uint32_t indexed, hashed;
  std::uint64_t seed;
  std::uint64_t table, state, histograms, leaders, numbers, firsts, begins, keys, pairs,
      spare_pairs;
  std::uint64_t partials, chain_arrivals, fault;
  std::array<Operand, ir::kMaxOperands> operands;
};

/// Adds to the Plan, whose `keyed` is set, the key stage and any row stage, and their source.
void generate_keyed(Plan& plan);

}  // namespace rowjit::jit::cuda
