#include "runtime/call/intermediates.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/format.hpp"
#include "runtime/call/shapes.hpp"

namespace rowjit::runtime {

IntermediateMemory::IntermediateMemory(const jit::Plan& plan, const Call& call,
                                       const Checked& checked)
    : values_(plan.intermediates), data_rank_(call.data().rank()) {
  places_.fill(1);
  if (plan.find<jit::ScalarStage>() == nullptr) return;
  const ir::Binding whole = bind_space(call, checked);
  for (int d = 0; d < whole.rank; ++d)
    places_[1U << whole.axes[d]] *= std::max<std::int64_t>(whole.extents[d], 1);
  for (unsigned axes = 1; axes < places_.size(); ++axes)
    places_[axes] = places_[axes & -axes] * places_[axes & (axes - 1)];
  if (checked.cols >= std::numeric_limits<std::int32_t>::max() &&
      std::ranges::count(values_, DType::i32, &jit::Intermediate::dtype) > 0) {
    refuse(*call.op, call.op->parameters[call.op->data].name,
           formatted("expected rows of fewer than 2^31 - 1 elements, got {}", checked.cols),
           ErrorCode::unsupported);
  }
}

void IntermediateMemory::shrink(std::int64_t count) {
  for (unsigned axes = 0; axes < places_.size(); axes += 2)
    places_[axes | ir::kPerRow] = count * places_[axes];
}

std::int64_t IntermediateMemory::offset(std::size_t value) const {
  std::int64_t bytes = 0;
  for (const auto [dtype, axes, in_memory] : values_.first(value))
    bytes += in_memory ? jit::padded(size_of(dtype) * places(axes)) : 0;
  return bytes;
}

ir::Binding::PerDimension IntermediateMemory::strides(ir::AxisSet axes, const ir::Binding& whole,
                                                      const Geometry& geometry) const {
  ir::Binding::PerDimension result = {};
  std::int64_t count = 1;
  const auto add = [&](int dimension) {
    if (!whole.has(axes, dimension)) return;
    result[dimension] = count;
    count *= std::max<std::int64_t>(whole.extents[dimension], 1);
  };
  if (geometry.reordered == 0 || axes == ir::kPerColumn) {
    for (int dimension = whole.rank - 1; dimension >= 0; --dimension) add(dimension);
    return result;
  }
  const bool splits = whole.rank > data_rank_;  // The data's axis 1.
  for (const int axis : std::span(geometry.row_order).first(geometry.reordered)) {
    if (splits && axis >= 1) add(axis + 1);
    if (!splits || axis <= 1) add(axis);
  }
  return result;
}

bool IntermediateMemory::can_slice(const ir::Binding& whole, const Geometry& geometry) const {
  constexpr auto kRows = ir::kPerRow | ir::kPerGroup | ir::kPerChannel;
  const ir::Binding::PerDimension numbers = strides(kRows, whole, geometry);
  std::int64_t count = places(kRows & ~ir::kPerRow);
  for (int d = whole.rank - 1; d >= 0; --d) {
    if (!whole.has(ir::kPerRow, d) || whole.extents[d] == 1) continue;
    if (numbers[d] != std::exchange(count, count * whole.extents[d])) return false;
  }
  return true;
}

ir::Binding IntermediateMemory::bind(const jit::ScalarStage& stage, const ir::Binding& whole,
                                     const Geometry& geometry, std::byte* start) const {
  ir::Binding binding;
  binding.rank = whole.rank;
  binding.extents = whole.extents;
  binding.axes = whole.axes;
  binding.scalars = whole.scalars;
  for (std::size_t i = 0; i < stage.sources.size(); ++i) {
    const auto [kind, index] = stage.sources[i];
    binding.operands[i] = kind == jit::Source::Kind::kOperand
                              ? whole.operands[index]
                              : ir::Binding::View{start + offset(index),
                                                  strides(values_[index].axes, whole, geometry)};
  }
  return binding;
}

}  // namespace rowjit::runtime
