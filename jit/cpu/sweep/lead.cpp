#include "jit/cpu/sweep/lead.hpp"

#include <algorithm>
#include <cstdint>

namespace rowjit::jit::cpu {
namespace {

// Stores must lie so far behind the loads within a page, or so far ahead of them.
constexpr int kBehindBytes = 128, kAheadBytes = 1024;
// The columns of the lead do not overlap with other work, so they are at most this part of a row.
constexpr int kLeadsInRow = 4;
// In a shorter row, its ends cost more than a lead gains.
constexpr int kLeastVectors = 2 * kNarrowVectors;

}  // namespace

bool Lead::is_possible(const Lowering& lowering) {
  const Sweep& last = lowering.schedule.sweeps.back();
  const std::int64_t lanes = lowering.b.width();
  return lowering.size_class.min > kNarrowVectors * lanes &&
         lowering.size_class.max >= kLeastVectors * lanes && !last.stores.empty() &&
         last.reductions.empty() && last.steady.empty() && lowering.schedule.limit == ir::kNoNode;
}

Lead::Lead(Lowering& lowering, std::span<const Sweep* const> phases)
    : lowering_(lowering),
      b_(lowering.b),
      output_(lowering.program[phases.back()->stores.front()].index) {
  const int size = static_cast<int>(size_of(lowering.dtype(output_)));
  const Int row_bytes = b_.mul(lowering.cols(), size);
  const Int bytes = b_.variable(0);
  for (int k = 0; k + 1 < std::ssize(phases); ++k) {
    lowering.for_each_operand(*phases[k], [&](int input) {
      if (!lowering.is_per_element(input)) return;
      const Int loads =
          b_.add(lowering.data(input), b_.mul(lowering.stride(input), std::ssize(phases) - 1 - k));
      const Int gap =
          b_.bit_and(b_.sub(b_.add(lowering.data(output_), kBehindBytes), loads), kPageBytes - 1);
      b_.set(bytes, b_.max(bytes, b_.sub(kBehindBytes + kAheadBytes, gap)));
    });
  }
  clearance_ = b_.bit_and(b_.divide(b_.min(bytes, b_.divide(row_bytes, kLeadsInRow)), size),
                          -std::max(kLineBytes, std::int64_t{lowering.order.group_columns()}));
  on_line_ = b_.variable(0);
}

void Lead::place(Int row, Int alone) {
  const auto find_line = [&] {
    const Int start = b_.add(lowering_.data(output_), b_.mul(lowering_.stride(output_), row));
    b_.set(on_line_, lowering_.elements_to_line(output_, start));
  };
  b_.when({lowering_.streaming(), Condition::kEqual, kStreamInnerLines}, find_line, Op::kIfRarely);
  begin_ = b_.variable(lowering_.cols());
  b_.when({alone, Condition::kEqual, 0}, [&] { b_.set(begin_, b_.add(on_line_, clearance_)); });
  end_ = b_.add(begin_,
                b_.bit_and(b_.sub(lowering_.cols(), begin_), -lowering_.order.group_columns()));
}

void Lead::for_each_other_part(const std::function<void(Int, Int)>& run) {
  const Int first = b_.variable(0);
  const auto more = [&] {
    b_.when({first, Condition::kEqual, begin_}, [&] { b_.set(first, end_); });
    return Test{first, Condition::kLess, lowering_.cols()};
  };
  const auto one_part = [&] {
    const Int end = b_.variable(lowering_.cols());
    for (const Int stop : {begin_, on_line_})
      b_.when({first, Condition::kLess, stop}, [&] { b_.set(end, stop); });
    run(first, b_.sub(end, first));
    b_.set(first, end);
    return more();
  };
  b_.when(more(), [&] { b_.loop(one_part, 1); }, Op::kIfRarely);
}

void Lead::share(Job& job) {
  move_on(job, begin_);
  job.columns = b_.sub(end_, begin_);
}

void Lead::move_on(Job& job, Int columns) {
  const auto move = [&](Address& pointer, std::int64_t size) {
    pointer = b_.at(b_.pointer(b_.at(pointer, columns, size)));
  };
  const Pointers origin = job.pointers;
  lowering_.for_each_operand(*job.sweep, [&](int operand) {
    job.pointers.operands[operand] = origin.operands[operand];
    move(job.pointers.operands[operand], size_of(dtype_at(lowering_, origin, operand)));
  });
  lowering_.for_each_kept(*job.sweep, [&](int k) { move(job.pointers.kept[k], b_.lane_bytes()); });
}

}  // namespace rowjit::jit::cpu
