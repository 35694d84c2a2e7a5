#include "runtime/call/intermediates.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/format.hpp"
#include "runtime/call/shapes.hpp"

namespace rowjit::runtime {
namespace {

/// The strides that number the rows in the order in which they are run. An empty axis counts as one
/// position, because a value that lacks it still needs a place. Gives how many numbers there are.
std::int64_t number_rows(const ir::Binding& whole, std::span<const int> order, int data_rank,
                         ir::Binding::PerDimension& strides) {
  std::int64_t count = 1;
  const auto add = [&](int dimension) {
    if (whole.has(ir::kPerColumn, dimension)) return;
    strides[dimension] = count;
    count *= std::max<std::int64_t>(whole.extents[dimension], 1);
  };
  for (int dimension = whole.rank - 1; order.empty() && dimension >= 0; --dimension) add(dimension);
  const bool splits = whole.rank > data_rank;  // The data's axis 1.
  for (const int axis : order) {
    if (splits && axis >= 1) add(axis + 1);
    if (!splits || axis <= 1) add(axis);
  }
  return count;
}

}  // namespace

IntermediateMemory::IntermediateMemory(std::span<const jit::Intermediate> values, const Call& call,
                                       const Checked& checked)
    : values_(values), places_(checked.rows), cols_(checked.cols), data_rank_(call.data().rank()) {
  if (values.empty()) return;
  if (checked.rows == 0) {
    ir::Binding::PerDimension strides;
    places_ = number_rows(runtime::bind(call, checked), {}, data_rank_, strides);
  }
  if (checked.cols >= std::numeric_limits<std::int32_t>::max() &&
      std::ranges::count(values, DType::i32, &jit::Intermediate::dtype) > 0) {
    refuse(*call.op, call.op->parameters[call.op->data].name,
           formatted("expected rows of fewer than 2^31 - 1 elements, got {}", checked.cols),
           ErrorCode::unsupported);
  }
}

std::int64_t IntermediateMemory::offset(std::size_t value) const {
  std::int64_t bytes = 0;
  for (const auto [dtype, axes] : values_.first(value))
    bytes += jit::padded(size_of(dtype) * (axes == 0                ? 1
                                           : axes == ir::kPerColumn ? cols_
                                                                    : places_));
  return bytes;
}

ir::Binding IntermediateMemory::bind(const jit::ScalarStage& stage, const ir::Binding& whole,
                                     const Geometry& geometry, std::byte* start) const {
  ir::Binding::PerDimension numbers = {};
  number_rows(whole, std::span(geometry.row_order).first(geometry.reordered), data_rank_, numbers);
  std::int64_t columns = 1;
  for (int d = whole.rank - 1; d >= 0; --d) {
    if (whole.has(ir::kPerColumn, d))
      numbers[d] = std::exchange(columns, columns * whole.extents[d]);
  }
  ir::Binding binding = whole;
  for (std::size_t i = 0; i < stage.sources.size(); ++i) {
    ir::Binding::View& view = binding.operands[i];
    if (stage.sources[i].kind == jit::Source::Kind::kOperand) {
      view = whole.operands[stage.sources[i].index];
      continue;
    }
    view.data = start + offset(stage.sources[i].index);
    for (int d = 0; d < whole.rank; ++d)
      view.strides[d] = whole.has(stage.program.operands[i].axes, d) ? numbers[d] : 0;
  }
  return binding;
}

}  // namespace rowjit::runtime
