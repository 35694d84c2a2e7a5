// Adds each row to the sum of its group as the rows come, with no list of each group's members. The
// order of the additions is that of a SegmentStage, so the bits are too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ir/interpret/keyed_binding.hpp"

namespace rowjit::runtime::keyed {

struct OnePass {
  /// With twice as many it gains little, and beyond that it loses to the lists.
  static constexpr std::int64_t kMostRowBytes = 32;

  const ir::KeyedBinding& binding;
  const ir::KeyedBinding::View& rows;  ///< Of f32 or f64, with dense columns.
  std::int64_t groups;
  std::byte* sums;        ///< A dense row for each group, in the dtype of the rows.
  std::uint8_t* lengths;  ///< Of the chain in hand, for each group.
  // These two have room for each whole chain that the positions can make.
  std::byte* chain_sums;
  std::int64_t* chain_owners;  ///< A chain's group in the high half, and its own number in the low.

  /// `numbers` has the group of each position, or -1.
  template <class Number>
  void run(std::span<const Number> numbers) const;
};

}  // namespace rowjit::runtime::keyed
