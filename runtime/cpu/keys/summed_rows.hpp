// Where the row of each position is, for the routes that visit the positions in order.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/interpret/offsets.hpp"
#include "jit/schedule/keyed.hpp"

namespace rowjit::runtime::keyed {

struct SummedRows {
  SummedRows(const ir::KeyedBinding& given, const jit::GroupStage& group,
             const jit::SegmentStage& segment)
      : binding(given), view(given.operands[segment.summed]) {
    if (segment.in_bags) bags.emplace(given, group.offsets);
  }

  /// Calls visit(first, end, offset, stride) for runs of positions whose rows lie `stride` bytes
  /// apart, from `offset` on. A bag is a run with a stride of 0.
  template <class Visit>
  void for_each_run(Visit visit) const {
    const std::int64_t stride = view.row_strides[0], length = binding.extents[0];
    const std::int64_t runs = bags ? binding.bags : binding.positions / length;
    for (std::int64_t run = 0, first = 0; run < runs; ++run) {
      const std::int64_t end = bags ? (*bags)[run + 1] : first + length;
      visit(first, end, bags ? run * stride : binding.offset(view, first), bags ? 0 : stride);
      first = end;
    }
  }

  const ir::KeyedBinding& binding;
  const ir::KeyedBinding::View& view;
  std::optional<ir::Offsets> bags;
};

}  // namespace rowjit::runtime::keyed
