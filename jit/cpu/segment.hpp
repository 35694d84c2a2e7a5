// The functions of a SegmentStage.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "jit/cpu/plan.hpp"
#include "jit/cpu/vector/vector_ir.hpp"

namespace rowjit::jit::cpu {

enum SegmentFunction : std::uint8_t {
  kSumChains,  ///< Writes the sum of each range of members to a row of `partials`.
  kUpdate,     ///< For a group of more than one chain, the first member is its row of `partials`.
  kUpdateFromSums,  ///< `partials` has the sum of each group already, and there are no members.
};

inline constexpr std::array kSegmentFunctionNames = {"sum_chains", "update", "update_from_sums"};

/// Members are prefetched this far ahead at most, so as many more must be readable.
inline constexpr int kMembersAhead = 32;

/// A *member* of a group is one of its positions, as an item of a list. It is the offset of a row
/// in bytes, as an i64; or the number of a bag, as an i32; or this.
template <class Float>
struct ScaledMember {
  std::int32_t bag;
  Float factor;
};

/// Of the integer that a member starts with.
inline DType member_dtype(const SegmentStage& segment) {
  return segment.in_bags ? DType::i32 : DType::i64;
}
inline std::int64_t member_bytes(const SegmentStage& segment, DType lane) {
  return segment.has_factor() ? 2 * size_of(lane) : size_of(member_dtype(segment));
}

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
  const std::byte *members, *distinct;
  // These two hold the floats of the lanes.
  Operand partials;
  Operand scratch;  ///< The thread's own scratch_rows, each padded to whole vectors.
  /// For kUpdateFromSums in an indexed stage: the bytes from one key's sum to the next key's.
  /// Either this or the row stride of `partials` is 0.
  std::int64_t sums_key_stride;
  LaneUniforms uniforms;
  std::array<Operand, ir::kMaxOperands> operands;
};

/// A stage that reduces has a row for the sum of the group in hand, and one for the terms of each
/// reduction of a sweep.
inline int scratch_rows(const SegmentStage& segment) {
  std::size_t most = 0;
  for (const Sweep& sweep : segment.schedule.sweeps) most = std::max(most, sweep.reductions.size());
  return most == 0 ? 0 : static_cast<int>(most) + 1;
}

Function lower_segment(const GroupStage& group, const SegmentStage& segment, const Variant& variant,
                       DType lane, SegmentFunction function);

}  // namespace rowjit::jit::cpu
