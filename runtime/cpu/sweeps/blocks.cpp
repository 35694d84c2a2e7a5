#include "runtime/cpu/sweeps/blocks.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "ir/interpret/walk.hpp"
#include "runtime/cpu/sweeps/pack.hpp"

namespace rowjit::runtime {
namespace {

using ir::Opcode;
using jit::cpu::Feed;
using jit::cpu::kScalarBlock;
using jit::cpu::ScalarLoop;
using PerDimension = ir::Binding::PerDimension;

/// Calls visit(dimension) for those of some axes: the last axis's first, and from the inside out.
template <class Visit>
void for_each_dimension(const ir::Binding& binding, ir::AxisSet axes, Visit visit) {
  for (; axes != 0; axes ^= std::bit_floor(axes)) {
    for (int d = binding.rank - 1; d >= 0; --d) {
      if (binding.has(std::bit_floor(axes), d)) visit(d);
    }
  }
}

/// Walks a loop's positions, in blocks of rows along its other axes by columns along its inner
/// ones.
class BlockWalk {
 public:
  BlockWalk(const ScalarLaunch& launch, const ScalarLoop& loop, const ir::Binding& binding,
            const Slice& slice, const ScalarMemory& memory)
      : launch_(launch), loop_(loop), binding_(binding), memory_(memory) {
    std::array<PerDimension, jit::kMaxStageOperands> strides;
    for (std::size_t i = 1; i < loop.feeds.size(); ++i) find_memory(i, slice, strides[i]);
    const auto add = [&](Dimensions& to, PerDimension Place::* merged, int d) {
      ir::add_axis(to.rank, to.extents, binding.extents[d], [&](auto set_stride) {
        for (std::size_t i = 1; i < loop.feeds.size(); ++i)
          set_stride(places_[i].*merged, strides[i][d]);
      });
    };
    for_each_dimension(binding, loop.inner, [&](int d) { add(inner_, &Place::inner, d); });
    for_each_dimension(binding, loop.axes & ~loop.inner,
                       [&](int d) { add(outer_, &Place::outer, d); });

    inner_.range = positions(binding, loop.inner, slice);
    outer_.range = positions(binding, loop.axes & ~loop.inner, slice);
    arguments_.stream = jit::cpu::kStreamNothing;
    arguments_.operands[0] = {reinterpret_cast<std::byte*>(memory.numbers), 0};
    most_rows_ =
        std::max<std::int64_t>(kScalarBlock / std::max<std::int64_t>(inner_.range.count, 1), 1);
    const int lanes = jit::cpu::lanes_of(launch.executable.plan.variant.isa, DType::f64);
    vectors_ = jit::divide_up(inner_.range.count, lanes);
    for (std::size_t i = 1; i < loop.feeds.size(); ++i) decide_packing(i);
  }

  void run() {
    PerDimension position = {};
    for (std::int64_t d = 0, rest = outer_.range.first; rest > 0; rest /= outer_.extents[d++])
      position[d] = rest % outer_.extents[d];
    const std::int64_t end = inner_.range.first + inner_.range.count;
    for (std::int64_t left = outer_.range.count; left > 0; left -= rows_) {
      rows_ = std::min({most_rows_, outer_.extents[0] - position[0], left});
      for (Place& place : std::span(places_).subspan(1, loop_.feeds.size() - 1)) {
        place.row_offset = place.origin;
        for (int d = 0; d < outer_.rank; ++d) place.row_offset += position[d] * place.outer[d];
      }
      for (first_ = inner_.range.first; first_ < end; first_ += cols_) {
        cols_ = std::min(kScalarBlock, end - first_);
        run_block();
      }
      position[0] += rows_;
      for (int d = 0; d + 1 < outer_.rank && position[d] == outer_.extents[d]; position[d++] = 0)
        ++position[d + 1];
    }
  }

 private:
  /// The innermost first, and merged where all feeds allow it.
  struct Dimensions {
    int rank = 1;
    PerDimension extents = {1};
    Range range;  ///< Of the positions along all of them.
  };
  /// A feed's memory, or for what is picked the operand's. Strides and offsets count elements.
  struct Place {
    std::byte* data;
    DType dtype;
    bool packed;
    PerDimension inner, outer;
    std::int64_t origin;      ///< Of position 0. It is negative if the memory has only the slice.
    std::int64_t row_offset;  ///< Of the block's first row.
  };

  void find_memory(std::size_t i, const Slice& slice, PerDimension& strides) {
    const Feed& feed = loop_.feeds[i];
    const ir::Program& program = launch_.stage.program;
    Place& place = places_[i];
    place.data = nullptr;
    place.dtype = feed.dtype;
    place.inner[0] = place.outer[0] = place.origin = 0;
    strides = feed.kind == Feed::Kind::kIndex ? binding_.dense_strides(feed.axes) : PerDimension();
    if (feed.kind == Feed::Kind::kTotal || feed.kind == Feed::Kind::kLost) {
      place.data = reinterpret_cast<std::byte*>(
          memory_.totals.of(feed.index, feed.kind == Feed::Kind::kLost));
      place.origin = -memory_.first_total;
      std::int64_t stride = 1;
      for_each_dimension(binding_, feed.axes, [&](int d) {
        strides[d] = std::exchange(stride, stride * binding_.extents[d]);
      });
      return;
    }
    const bool picked =
        feed.kind == Feed::Kind::kValue && program[feed.index].opcode == Opcode::kPick;
    if (!picked && feed.kind != Feed::Kind::kOperand) return;
    const int operand = picked ? program[feed.index].index : feed.index;
    if (launch_.stage.sources[operand].kind == jit::Source::Kind::kIntermediate &&
        (feed.axes & ir::kPerRow) != 0)
      place.origin = -slice.origin * binding_.count(feed.axes & ~ir::kPerRow);
    place.data = binding_.operands[operand].data;
    place.dtype = program.operands[operand].dtype;
    for (int d = 0; d < binding_.rank; ++d)
      strides[d] = binding_.has(feed.axes, d) ? binding_.operands[operand].strides[d] : 0;
  }

  [[nodiscard]] bool has_columns(std::size_t i) const {
    return (loop_.feeds[i].axes & loop_.inner) != 0;
  }

  void decide_packing(std::size_t i) {
    const Feed& feed = loop_.feeds[i];
    Place& place = places_[i];
    bool dense = has_columns(i) || outer_.extents[0] == 1 || place.outer[0] == 1;
    std::int64_t stride = 1;
    for (int d = 0; has_columns(i) && inner_.extents[0] > 1 && d < inner_.rank;
         stride *= inner_.extents[d++])
      dense = dense && place.inner[d] == stride;
    const bool is_total = feed.kind == Feed::Kind::kTotal || feed.kind == Feed::Kind::kLost;
    // Then several rows add to one total, which the code can do only in separate calls.
    if (is_total && loop_.reduces && !dense) most_rows_ = 1, dense = true;
    if (is_total && loop_.reduces && place.outer[0] == 0) vectors_ = 0;
    place.packed =
        !dense || place.dtype != feed.dtype || (!is_total && feed.kind != Feed::Kind::kOperand);
  }

  [[nodiscard]] std::byte* buffer(std::size_t i) const {
    return memory_.buffers + static_cast<std::int64_t>(i) * kBlockBytes;
  }

  /// Part of a block, in which a feed's elements are evenly spaced in each direction.
  struct Patch {
    std::int64_t offset, place;  ///< In the feed's memory, and in its buffer.
    CopyLoop rows, cols;         ///< From the first to the second, in elements.
  };

  template <class Visit>
  void for_each_patch(std::size_t i, Visit visit) const {
    const Place& place = places_[i];
    if (!has_columns(i))
      return visit(Patch{place.row_offset, 0, {1, 0, 0}, {rows_, place.outer[0], 1}});
    for (std::int64_t done = 0, count = 0; done < cols_; done += count) {
      std::int64_t offset = place.row_offset, rest = first_ + done;
      count = std::min(cols_ - done, inner_.extents[0] - rest % inner_.extents[0]);
      for (int d = 0; rest > 0; rest /= inner_.extents[d++])
        offset += rest % inner_.extents[d] * place.inner[d];
      visit(Patch{offset, done, {rows_, place.outer[0], cols_}, {count, place.inner[0], 1}});
    }
  }

  /// Calls visit(offset, place) for each element of the block.
  template <class Visit>
  void for_each_element(std::size_t i, Visit visit) const {
    for_each_patch(i, [visit](const Patch patch) {
      for (std::int64_t r = 0; r < patch.rows.count; ++r) {
        for (std::int64_t c = 0; c < patch.cols.count; ++c) {
          visit(patch.offset + r * patch.rows.from_stride + c * patch.cols.from_stride,
                patch.place + r * patch.rows.to_stride + c);
        }
      }
    });
  }

  void transfer(std::size_t i) const {
    const Feed& feed = loop_.feeds[i];
    const Place& place = places_[i];
    const std::int64_t own = size_of(place.dtype), dense = size_of(feed.dtype);
    const auto in_bytes = [&](const CopyLoop& loop) {
      return feed.output ? CopyLoop{loop.count, loop.to_stride * dense, loop.from_stride * own}
                         : CopyLoop{loop.count, loop.from_stride * own, loop.to_stride * dense};
    };
    for_each_patch(i, [&](const Patch& patch) {
      std::byte *const first = place.data + patch.offset * own, *const second =
                                                                    buffer(i) + patch.place * dense;
      feed.output ? copy_elements(second, feed.dtype, first, place.dtype, in_bytes(patch.rows),
                                  in_bytes(patch.cols))
                  : copy_elements(first, place.dtype, second, feed.dtype, in_bytes(patch.rows),
                                  in_bytes(patch.cols));
    });
  }

  template <class Bits>
  void pick_as(const jit::cpu::Task& task, std::byte* to) const {
    const ir::Walk columns(binding_, launch_.stage.program.column_axes());
    const PerDimension& strides = binding_.operands[task.operand].strides;
    const auto* const positions = reinterpret_cast<const double*>(buffer(task.position));
    const std::byte* const data = places_[task.result].data;
    const auto count = static_cast<std::uint64_t>(columns.total());
    const auto pick_by = [&](auto offset_of) {
      for_each_element(task.result, [=](std::int64_t row, std::int64_t place) {
        const auto column = static_cast<std::int64_t>(positions[place]);
        Bits bits = 0;
        if (static_cast<std::uint64_t>(column) < count)
          std::memcpy(&bits, data + (row + offset_of(column)) * std::int64_t{sizeof bits},
                      sizeof bits);
        std::memcpy(to + place * sizeof bits, &bits, sizeof bits);
      });
    };
    if (std::ranges::count(std::span(binding_.axes).first(binding_.rank),
                           std::countr_zero(ir::kPerColumn)) > 1)
      return pick_by([&](std::int64_t column) { return columns.offset_of(column, strides); });
    pick_by([step = columns.offset_of(1, strides)](std::int64_t column) { return column * step; });
  }

  void pick(const jit::cpu::Task& task) const {
    const DType own = places_[task.result].dtype, wanted = loop_.feeds[task.result].dtype;
    const std::int64_t size = size_of(own);
    std::byte* const to = buffer(own == wanted ? task.result : 0);  // The numbers need no buffer.
    size == 8   ? pick_as<std::uint64_t>(task, to)
    : size == 4 ? pick_as<std::uint32_t>(task, to)
    : size == 2 ? pick_as<std::uint16_t>(task, to)
                : pick_as<std::uint8_t>(task, to);
    if (own == wanted) return;
    copy_elements(to, own, buffer(task.result), wanted, {1, 0, 0},
                  {rows_ * (has_columns(task.result) ? cols_ : 1), size, size_of(wanted)});
  }

  void run_block() {
    for (std::size_t i = 1; i < loop_.feeds.size(); ++i) {
      const Feed& feed = loop_.feeds[i];
      const Place& place = places_[i];
      const std::int64_t size = size_of(feed.dtype);
      if (!place.packed) {
        arguments_.operands[i] = {
            place.data + (place.row_offset + (has_columns(i) ? first_ : 0)) * size,
            place.outer[0] * size};
        continue;
      }
      arguments_.operands[i] = {buffer(i), cols_ * size};
      if (feed.kind == Feed::Kind::kIndex) {
        auto* const values = reinterpret_cast<double*>(buffer(i));
        for_each_element(i, [=](std::int64_t index, std::int64_t at) {
          values[at] = static_cast<double>(index);
        });
      } else if (feed.kind < Feed::Kind::kValue && !feed.output) {
        transfer(i);
      }
    }

    for (const jit::cpu::Task& task : loop_.tasks) {
      if (task.kind == jit::cpu::Task::Kind::kPick) {
        pick(task);
        continue;
      }
      const bool on_rows = task.kind == jit::cpu::Task::Kind::kRows;
      arguments_.rows = on_rows ? 1 : rows_;
      arguments_.cols = on_rows ? rows_ : cols_;
      const std::int64_t function =
          task.function + (vectors_ <= task.short_functions ? vectors_ : 0);
      launch_.dispatcher.invoke(launch_.executable, launch_.code.functions[function], arguments_,
                                memory_.scratch);
    }

    for (std::size_t i = 1; i < loop_.feeds.size(); ++i) {
      if (places_[i].packed && loop_.feeds[i].output) transfer(i);
    }
  }

  const ScalarLaunch& launch_;
  const ScalarLoop& loop_;
  const ir::Binding& binding_;
  const ScalarMemory& memory_;
  Dimensions inner_, outer_;
  std::array<Place, jit::kMaxStageOperands> places_;  // Set as far as there are feeds.
  jit::cpu::Arguments arguments_;
  std::int64_t most_rows_;
  std::int64_t vectors_;  // In a row, or 0 if rows add to the same totals, and so must take turns.
  std::int64_t rows_ = 0, first_ = 0, cols_ = 0;  // The block.
};

}  // namespace

Range positions(const ir::Binding& binding, ir::AxisSet axes, const Slice& slice) {
  Range range = (axes & ir::kPerRow) != 0 ? slice.rows : Range{0, 1};
  if ((axes & ir::kPerGroup) != 0) {
    range = {range.first * binding.count(ir::kPerGroup) + slice.groups.first,
             range.count * slice.groups.count};
  }
  const std::int64_t each = binding.count(axes & ~(ir::kPerRow | ir::kPerGroup));
  return {range.first * each, range.count * each};
}

void run_blocks(const ScalarLaunch& launch, const ScalarLoop& loop, const ir::Binding& binding,
                const Slice& slice, const ScalarMemory& memory) {
  BlockWalk(launch, loop, binding, slice, memory).run();
}

}  // namespace rowjit::runtime
