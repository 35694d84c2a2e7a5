// Adds each row to the sum of its group as the rows come, with no list of each group's members. The
// order of the additions is that of a SegmentStage, so the bits are too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ir/interpret/keyed_binding.hpp"
#include "jit/schedule/keyed.hpp"

namespace rowjit::runtime::keyed {

struct OnePass {
  static constexpr std::int64_t kMostColumns = 256;
  static constexpr std::int64_t kChain = jit::chain_length(kMostColumns);

  const ir::KeyedBinding& binding;
  const ir::KeyedBinding::View& rows;  ///< Of f32 or f64, aligned, with dense columns.
  std::int64_t groups;
  std::byte* sums;        ///< A dense row for each group, in the dtype of the rows.
  std::uint8_t* lengths;  ///< Of the chain in hand, for each group.
  // These two have room for each whole chain that the positions can make.
  std::byte* chain_sums;
  std::int64_t* chain_owners;

  /// `numbers` has the group of each position, or -1. Groups are numbered as they first appear.
  template <class Number>
  void run(std::span<const Number> numbers) const;
};

}  // namespace rowjit::runtime::keyed
