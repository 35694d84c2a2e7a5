// The functions of a SegmentStage.
#pragma once

#include <array>
#include <cstdint>

#include "jit/cpu/plan.hpp"
#include "jit/cpu/vector/vector_ir.hpp"

namespace rowjit::jit::cpu {

enum SegmentFunction : std::uint8_t {
  kSumChains,  ///< Writes the sum of each range of members to a row of `partials`.
  kUpdate,     ///< For a group of more than one chain, the first member is its row of `partials`.
};

inline constexpr std::array kSegmentFunctionNames = {"sum_chains", "update"};

/// Members are prefetched this far ahead at most, so as many more must be readable.
inline constexpr int kMembersAhead = 32;

/// The first parameter of each function.
struct SegmentArguments {
  struct Operand {
    std::byte* data;
    std::int64_t row_stride, column_stride;  ///< In bytes.
  };
  std::int64_t first, end;  ///< Of the groups or chains. There is at least one.
  std::int64_t cols, chain, entries;
  std::int64_t stream;  ///< Not 0: a row for each group is whole lines, to store past the cache.
  const std::int32_t *begins, *ends;  ///< Of each one's members.
  const std::int64_t* members;        ///< The offsets of their rows, in bytes.
  const std::byte* distinct;
  Operand partials;  ///< Of f32.
  Uniforms uniforms;
  std::array<Operand, ir::kMaxOperands> operands;
};

Function lower_segment(const GroupStage& group, const SegmentStage& segment, const Variant& variant,
                       SegmentFunction function);

}  // namespace rowjit::jit::cpu
