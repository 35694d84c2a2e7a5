// Lists the members of each group in order, by a counting sort. jit/cpu/segment.hpp says what a
// member holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/cpu/keys/summed_rows.hpp"

namespace rowjit::runtime::keyed {

struct MemberLists {
  const SummedRows& rows;
  DType lane;
  /// Where each group's members begin, and then where the last one's end. The positions that are
  /// not kept come before them all.
  std::int32_t* begins;
  std::byte* members;      ///< With room for jit::cpu::kMembersAhead after the last.
  std::int32_t* frequent;  ///< Takes the groups of more than one chain.

  /// `numbers` has the group of each position, or -1. Gives the frequent groups.
  template <class Number>
  [[nodiscard]] std::span<const std::int32_t> make(std::span<const Number> numbers,
                                                   std::int64_t count) const;

  /// Replaces a frequent group's first member with the row of the partial sums that has its sum.
  void point_to_sum(std::int32_t group, std::int64_t row) const;
};

}  // namespace rowjit::runtime::keyed
