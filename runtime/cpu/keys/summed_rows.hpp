// The row of each position and its factor, for the routes that visit the positions in order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>

#include "ir/interpret/offsets.hpp"
#include "jit/schedule/keyed.hpp"

namespace rowjit::runtime::keyed {

struct SummedRows {
  SummedRows(const ir::KeyedBinding& given, const jit::GroupStage& group,
             const jit::SegmentStage& stage)
      : binding(given),
        segment(stage),
        view(given.operands[stage.summed]),
        bags(given, std::max(group.offsets, 0)) {}

  /// Calls visit(first, end, offset, stride) for runs of positions whose rows lie `stride` bytes
  /// apart, from `offset` on. A bag is a run with a stride of 0.
  template <class Visit>
  void for_each_run(Visit visit) const {
    const std::int64_t stride = view.row_strides[0], length = binding.extents[0];
    const bool in_bags = segment.in_bags;
    const std::int64_t runs = in_bags ? binding.bags : binding.positions / length;
    for (std::int64_t run = 0, first = 0; run < runs; ++run) {
      const std::int64_t end = in_bags ? bags[run + 1] : first + length;
      visit(first, end, in_bags ? run * stride : binding.offset(view, first), in_bags ? 0 : stride);
      first = end;
    }
  }

  /// For a stage with factors, calls visit(bag, first, end, factor_of), where the last gives that
  /// of a position. `slots` is negative at the positions that are not kept.
  template <class Float, class Slot, class Visit>
  void for_each_scaled_bag(std::span<const Slot> slots, Visit visit) const {
    if (segment.factor == jit::SegmentStage::Factor::kShare) {
      return bags.for_each_bag([&](std::int64_t bag, std::int64_t first, std::int64_t end) {
        std::int32_t kept = 0;
        for (std::int64_t i = first; i < end; ++i) kept += slots[i] >= 0 ? 1 : 0;
        const Float share = 1 / static_cast<Float>(std::max(kept, 1));
        visit(bag, first, end, [share](std::int64_t) { return share; });
      });
    }
    const ir::KeyedBinding::View& weights = binding.operands[segment.weights];
    const auto weight_of = [data = weights.data, stride = weights.row_strides[0],
                            dtype = weights.dtype](std::int64_t i) {
      if (dtype != (sizeof(Float) == 4 ? DType::f32 : DType::f64))
        return static_cast<Float>(load_element(dtype, data + i * stride));
      Float weight;
      std::memcpy(&weight, data + i * stride, sizeof weight);
      return weight;
    };
    bags.for_each_bag([&](std::int64_t bag, std::int64_t first, std::int64_t end) {
      visit(bag, first, end, weight_of);
    });
  }

  const ir::KeyedBinding& binding;
  const jit::SegmentStage& segment;
  const ir::KeyedBinding::View& view;
  ir::BagOffsets bags;  ///< Not to be read unless the stage is in bags.
};

}  // namespace rowjit::runtime::keyed
