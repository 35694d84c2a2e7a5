#include "runtime/cpu/sweeps/scalar.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <utility>

#include "base/elements.hpp"
#include "ir/arithmetic.hpp"
#include "ir/interpret/interpreter.hpp"
#include "ir/interpret/walk.hpp"
#include "runtime/cpu/sweeps/pack.hpp"

namespace rowjit::runtime {
namespace {

using ir::Opcode;
using jit::cpu::Feed;
using jit::cpu::kScalarBlock;
using jit::cpu::ScalarLoop;
using PerDimension = ir::Binding::PerDimension;

constexpr std::int64_t kBlockBytes = kScalarBlock * sizeof(double);

/// The parts of a stage's memory. A buffer for each feed comes last.
struct ScalarMemory {
  ScalarMemory(const ScalarLaunch& launch, std::int64_t positions, std::byte* start)
      : nodes(launch.stage.program.size()),
        kept(positions),
        numbers(reinterpret_cast<double*>(start)),
        totals_offset(jit::padded(2 * nodes * std::int64_t{sizeof(double)})),
        buffers_offset(totals_offset + jit::padded(2 * std::ssize(launch.code.scalar.reductions) *
                                                   kept * std::int64_t{sizeof(double)})) {}

  [[nodiscard]] std::byte* at(std::int64_t offset) const {
    return reinterpret_cast<std::byte*>(numbers) + offset;
  }
  /// Of the reduction with this number, if it keeps any axis.
  [[nodiscard]] double* totals(std::int64_t reduction, bool lost) const {
    return reinterpret_cast<double*>(at(totals_offset)) + (2 * reduction + (lost ? 1 : 0)) * kept;
  }

  std::int64_t nodes, kept;
  double* numbers;
  std::int64_t totals_offset, buffers_offset;
};

/// The positions along some axes that lie in a slice.
Range positions(const ir::Binding& binding, ir::AxisSet axes, Range slice) {
  const std::int64_t each = binding.count(axes & ~ir::kPerRow);
  return (axes & ir::kPerRow) == 0 ? Range{0, each} : Range{slice.first * each, slice.count * each};
}

/// Calls visit(dimension) for those of some axes: the last axis's first, and from the inside out.
template <class Visit>
void for_each_dimension(const ir::Binding& binding, ir::AxisSet axes, Visit visit) {
  for (; axes != 0; axes ^= std::bit_floor(axes)) {
    for (int d = binding.rank - 1; d >= 0; --d) {
      if (binding.has(std::bit_floor(axes), d)) visit(d);
    }
  }
}

/// The offset of the column that a position names in a row of `columns`, or kNoElement.
std::int64_t column_offset(const ir::Walk& columns, const PerDimension& strides, double position) {
  const double column = std::isnan(position) ? 0 : position;
  return column > -1 && column < static_cast<double>(columns.total())
             ? columns.offset_of(static_cast<std::int64_t>(column), strides)
             : kNoElement;
}

/// Computes what is the same everywhere, and with `stores` also stores it.
void compute_numbers(const ir::Program& program, const ir::Binding& binding, double* numbers,
                     bool stores) {
  for (ir::NodeId id = 0; id < program.size(); ++id) {
    const ir::Node& node = program[id];
    if (node.varies != 0) continue;
    const auto argument = [&](int i) { return numbers[std::max(node.args[i], 0)]; };
    if (node.form() == ir::Form::kElementwise) {
      numbers[id] = ir::evaluate(node.opcode, argument(0), argument(1), argument(2));
    } else if (node.opcode == Opcode::kConstant || node.opcode == Opcode::kScalar) {
      numbers[id] = node.opcode == Opcode::kScalar ? binding.scalars[node.index] : node.number;
    } else if (node.opcode == Opcode::kCount) {
      numbers[id] = static_cast<double>(binding.count(node.axes));
    } else if (node.opcode == Opcode::kExpect) {
      numbers[id] = 1 - argument(0);
    } else if (node.form() != ir::Form::kReduction) {
      const ir::Binding::View& view = binding.operands[node.index];
      const DType dtype = program.operands[node.index].dtype;
      if (node.opcode == Opcode::kStore) {
        if (stores) store_element(dtype, view.data, argument(0));
        continue;
      }
      const std::int64_t offset =
          node.opcode == Opcode::kPick
              ? column_offset({binding, program.column_axes()}, view.strides, argument(0))
              : 0;
      load_elements(dtype, view.data, {&offset, 1}, &numbers[id]);
    }
  }
}

/// Walks a loop's positions, in blocks of rows along its other axes by columns along its inner
/// ones.
class BlockWalk {
 public:
  BlockWalk(const ScalarLaunch& launch, const ScalarLoop& loop, const ir::Binding& binding,
            const ScalarMemory& memory)
      : launch_(launch), loop_(loop), binding_(binding), memory_(memory) {
    std::array<PerDimension, jit::kMaxStageOperands> strides;
    for (std::size_t i = 1; i < loop.feeds.size(); ++i) strides[i] = find_memory(i);
    const auto add = [&](Dimensions& to, PerDimension Place::* merged, int d) {
      ir::add_axis(to.rank, to.extents, binding.extents[d], [&](auto set_stride) {
        for (std::size_t i = 1; i < loop.feeds.size(); ++i)
          set_stride(places_[i].*merged, strides[i][d]);
      });
    };
    for_each_dimension(binding, loop.inner, [&](int d) { add(inner_, &Place::inner, d); });
    for_each_dimension(binding, loop.axes & ~loop.inner,
                       [&](int d) { add(outer_, &Place::outer, d); });

    inner_.range = positions(binding, loop.inner, launch.slice);
    outer_.range = positions(binding, loop.axes & ~loop.inner, launch.slice);
    arguments_.stream = jit::cpu::kStreamNothing;
    arguments_.operands[0] = {memory.at(0), 0};
    most_rows_ =
        std::max<std::int64_t>(kScalarBlock / std::max<std::int64_t>(inner_.range.count, 1), 1);
    for (std::size_t i = 1; i < loop.feeds.size(); ++i) decide_packing(i);
  }

  /// `functions` starts with the loop's own.
  void run(const jit::cpu::FunctionCode* functions) {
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
        run_block(functions);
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

  /// Gives its strides.
  PerDimension find_memory(std::size_t i) {
    const Feed& feed = loop_.feeds[i];
    const ir::Program& program = launch_.stage.program;
    Place& place = places_[i];
    place.data = nullptr;
    place.dtype = feed.dtype;
    place.inner[0] = place.outer[0] = place.origin = 0;
    const std::int64_t skipped =
        launch_.slice.first == 0 ? 0 : positions(binding_, feed.axes, launch_.slice).first;
    PerDimension strides = {};
    if (feed.kind == Feed::Kind::kIndex) return binding_.dense_strides(feed.axes);
    if (feed.kind == Feed::Kind::kTotal || feed.kind == Feed::Kind::kLost) {
      place.data =
          reinterpret_cast<std::byte*>(memory_.totals(feed.index, feed.kind == Feed::Kind::kLost));
      place.origin = -skipped;
      std::int64_t stride = 1;
      for_each_dimension(binding_, feed.axes, [&](int d) {
        strides[d] = std::exchange(stride, stride * binding_.extents[d]);
      });
      return strides;
    }
    const bool picked =
        feed.kind == Feed::Kind::kValue && program[feed.index].opcode == Opcode::kPick;
    if (!picked && feed.kind != Feed::Kind::kOperand) return strides;
    const int operand = picked ? program[feed.index].index : feed.index;
    if (launch_.stage.sources[operand].kind == jit::Source::Kind::kIntermediate)
      place.origin = -skipped;
    place.data = binding_.operands[operand].data;
    place.dtype = program.operands[operand].dtype;
    for (int d = 0; d < binding_.rank; ++d)
      strides[d] = binding_.has(feed.axes, d) ? binding_.operands[operand].strides[d] : 0;
    return strides;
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
    place.packed =
        !dense || place.dtype != feed.dtype || (!is_total && feed.kind != Feed::Kind::kOperand);
  }

  [[nodiscard]] std::byte* buffer(std::size_t i) const {
    return memory_.at(memory_.buffers_offset + static_cast<std::int64_t>(i) * kBlockBytes);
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

  void run_block(const jit::cpu::FunctionCode* function) {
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
      launch_.dispatcher.invoke(launch_.executable, *function++, arguments_, nullptr);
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
  std::int64_t rows_ = 0, first_ = 0, cols_ = 0;  // The block.
};

/// Calls visit(reduction, total, lost) for each position that each reduction keeps.
template <class Visit>
void for_each_total(const ScalarLaunch& launch, const ScalarMemory& memory, Visit visit) {
  const std::span reductions = launch.code.scalar.reductions;
  for (std::int64_t number = 0; number < std::ssize(reductions); ++number) {
    const ir::NodeId id = reductions[number];
    const bool single = launch.stage.kept == 0;
    visit(launch.stage.program[id],
          std::span(single ? memory.numbers + id : memory.totals(number, false), memory.kept),
          std::span(single ? memory.numbers + memory.nodes + id : memory.totals(number, true),
                    memory.kept));
  }
}

}  // namespace

std::int64_t ScalarLaunch::memory_bytes(std::int64_t kept) const {
  std::int64_t feeds = 0;
  for (const ScalarLoop& loop : code.scalar.loops) feeds = std::max(feeds, std::ssize(loop.feeds));
  return ScalarMemory(*this, kept, nullptr).buffers_offset + feeds * kBlockBytes;
}

void ScalarLaunch::start(const ir::Binding& binding, std::byte* memory) const {
  const ScalarMemory parts(*this, positions(binding, stage.kept, slice).count, memory);
  std::fill_n(parts.numbers, parts.nodes, 0);
  for_each_total(*this, parts,
                 [&](const ir::Node& node, std::span<double> totals, std::span<double> lost) {
                   if (node.opcode == Opcode::kSum) {
                     std::memset(totals.data(), 0, totals.size_bytes());
                   } else {
                     std::ranges::fill(totals, -std::numeric_limits<double>::infinity());
                   }
                   if (executable.plan.precision == DType::f64) std::ranges::fill(lost, 0);
                 });
}

void ScalarLaunch::reduce(const ir::Binding& binding, std::byte* memory) const {
  if (code.scalar.reductions.empty()) return;
  const ScalarMemory parts(*this, positions(binding, stage.kept, slice).count, memory);
  compute_numbers(stage.program, binding, parts.numbers, false);
  BlockWalk(*this, code.scalar.loops[0], binding, parts).run(code.functions.data());
}

std::optional<ir::DataFault> ScalarLaunch::finish(const ir::Binding& binding,
                                                  std::byte* memory) const {
  const ScalarMemory parts(*this, positions(binding, stage.kept, slice).count, memory);
  if (executable.plan.precision == DType::f64) {
    for_each_total(*this, parts,
                   [](const ir::Node&, std::span<double> totals, std::span<double> lost) {
                     for (std::size_t i = 0; i < totals.size(); ++i)
                       totals[i] = ir::Sum{totals[i], lost[i]}.value();
                   });
  }
  compute_numbers(stage.program, binding, parts.numbers, true);
  if (stage.kept != 0) {
    const ScalarLoop& loop = code.scalar.loops.back();
    const auto picks =
        std::ranges::count(loop.tasks, jit::cpu::Task::Kind::kPick, &jit::cpu::Task::kind);
    BlockWalk(*this, loop, binding, parts)
        .run(&code.functions.back() + 1 - (std::ssize(loop.tasks) - picks));
  }

  // The code only tells whether the data is bad. The interpreter finds the first place.
  for (ir::NodeId id = 0; id < stage.program.size(); ++id) {
    if (stage.program[id].opcode == Opcode::kExpect && parts.numbers[id] != 0)
      return ir::interpret(stage.program, binding);
  }
  return std::nullopt;
}

}  // namespace rowjit::runtime
