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
  begin_ = b_.variable(0);
  columns_ = b_.variable(lowering.cols());
  b_.when({clearance_, Condition::kNotEqual, 0}, [&] { begin_at(clearance_); });
}

void Lead::begin_at(Int column) {
  b_.set(begin_, column);
  b_.set(columns_, b_.bit_and(b_.sub(lowering_.cols(), column), -lowering_.order.group_columns()));
}

void Lead::place(Int row) {
  const auto find_line = [&] {
    const Int start = b_.add(lowering_.data(output_), b_.mul(lowering_.stride(output_), row));
    b_.set(on_line_, lowering_.elements_to_line(output_, start));
    begin_at(b_.add(on_line_, clearance_));
  };
  b_.when({lowering_.streaming(), Condition::kEqual, kStreamInnerLines}, find_line, Op::kIfRarely);
}

void Lead::for_each_other_part(Int alone, const std::function<void(Int, Int)>& run) {
  const Int cols = lowering_.cols();
  b_.when({b_.sub(columns_, alone), Condition::kLess, cols}, [&] {
    const Int shared = b_.variable(begin_), first = b_.variable(0);
    b_.when({alone, Condition::kNotEqual, 0}, [&] { b_.set(shared, cols); });
    const auto pass_shared = [&] {
      b_.when({first, Condition::kEqual, shared}, [&] { b_.advance(first, columns_); });
    };
    pass_shared();
    b_.loop(
        [&] {
          const Int end = b_.variable(cols);
          for (const Int stop : {shared, on_line_})
            b_.when({first, Condition::kLess, stop}, [&] { b_.set(end, stop); });
          run(first, b_.sub(end, first));
          b_.set(first, end);
          pass_shared();
          return Test{first, Condition::kLess, cols};
        },
        1);
  });
}

void Lead::share(Job& job) {
  move_on(job, begin_);
  job.columns = columns_;
}

void Lead::move_on(Job& job, Int columns) {
  const auto move = [&](Address& pointer, std::int64_t size) {
    pointer = b_.at(b_.pointer(b_.at(pointer, columns, size)));
  };
  const Pointers origin = job.pointers;
  lowering_.for_each_operand(*job.sweep, [&](int operand) {
    // An operand may be visited more than once.
    job.pointers.operands[operand] = origin.operands[operand];
    move(job.pointers.operands[operand], size_of(dtype_at(lowering_, origin, operand)));
  });
  lowering_.for_each_kept(*job.sweep, [&](int k) { move(job.pointers.kept[k], b_.lane_bytes()); });
}

}  // namespace rowjit::jit::cpu
