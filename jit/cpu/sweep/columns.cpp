#include "jit/cpu/sweep/columns.hpp"

#include "jit/cpu/sweep/boundaries.hpp"
#include "jit/cpu/sweep/reduction.hpp"
#include "jit/cpu/vector/math.hpp"

namespace rowjit::jit::cpu {
namespace {

class ColumnLoop {
 public:
  ColumnLoop(Lowering& lowering, std::span<Job> jobs, const Extent& extent)
      : lowering_(lowering),
        b_(lowering.b),
        jobs_(jobs),
        extent_(extent),
        boundaries_(lowering, jobs, extent.begin) {
    for (Job& job : jobs) {
      for (const ir::NodeId id : job.sweep->reductions) reductions_.emplace_back(lowering, id);
    }
    chains_.resize(reductions_.size());
    block_.resize(reductions_.size(), kNoReg);
  }

  void emit() {
    if (extent_.blocked && !reductions_.empty()) {
      all_blocks();
    } else if (extent_.unrolled && !boundaries_.is_limited() && !boundaries_.has_steady_groups()) {
      const int step = lowering_.order.group_columns();
      for (int column = 0; column < extent_.groups_end.value; column += step) group(column, false);
      rest();
    } else {
      const int group = lowering_.order.group_columns();
      const bool straight = extent_.rest && extent_.groups_end.value <= group;
      if (!straight) start_block();
      groups(extent_.begin, extent_.groups_end);
      rest();
    }
    boundaries_.pad(extent_);
    auto next = block_.begin();
    for (Job& job : jobs_) {
      job.totals.assign(next, next + std::ssize(job.sweep->reductions));
      next += std::ssize(job.sweep->reductions);
    }
  }

 private:
  void start_block() {
    for (std::size_t i = 0; i < block_.size(); ++i)
      block_[i] = b_.variable_vector(reductions_[i].identity());
    block_is_variable_ = true;
  }

  void all_blocks() {
    const int columns = lowering_.order.block_columns();
    std::vector<Reduction::Total> totals;
    if (!extent_.block_results) {
      for (const Reduction& reduction : reductions_) totals.push_back(reduction.start());
    }
    const Int first = b_.variable(extent_.begin);
    b_.loop(
        [&] {
          const Int next = b_.add(first, columns);
          start_block();
          groups(first, b_.min(next, extent_.groups_end));
          if (extent_.rest != 0)
            b_.when({extent_.end, Condition::kLess, next}, [&] { rest(); }, Op::kIfRarely);
          if (extent_.block_results) {
            const std::int64_t bytes = b_.vector_bytes();
            const Int offset = b_.mul(b_.divide(first, columns), bytes * std::ssize(block_));
            for (int i = 0; i < std::ssize(block_); ++i) {
              b_.store(b_.at(*extent_.block_results, offset) + i * bytes, block_[i]);
            }
          }
          for (std::size_t i = 0; i < totals.size(); ++i)
            reductions_[i].add_block(totals[i], block_[i]);
          b_.set(first, next);
          return Test{first, Condition::kLess,
                      extent_.block_results ? extent_.end : needed(extent_.end)};
        },
        2);
    for (std::size_t i = 0; i < totals.size(); ++i) block_[i] = reductions_[i].finish(totals[i]);
  }

  Int needed(Int end) {
    return boundaries_.is_limited() ? b_.min(end, boundaries_.needed_end()) : end;
  }

  void group(Int column, bool steady) {
    std::ranges::fill(chains_, kNoReg);
    vectors({.column = column,
             .steady = steady,
             .stream = extent_.stream,
             .prefetch_stores = extent_.prefetch_stores},
            kGroupVectors, b_.all_lanes(), true);
  }

  void groups(Int begin, Int end) {
    constexpr int kTurns = 16;
    const int step = lowering_.order.group_columns();
    end = needed(end);
    b_.when({begin, Condition::kLess, end}, [&] {
      if (!boundaries_.has_steady_groups())
        return b_.count(begin, end, step, [&](Int column) { group(column, false); }, kTurns);
      const Int column = b_.variable(begin);
      const Test more = {column, Condition::kLess, end};
      const auto one_run = [&] {
        const Test is_steady = {column, Condition::kLess, b_.min(end, boundaries_.steady_end())};
        const auto next_group = [&](bool steady) {
          group(column, steady);
          b_.advance(column, step);
        };
        b_.when(is_steady, [&] { b_.loop([&] { return next_group(true), is_steady; }, kTurns); });
        b_.when(
            more,
            [&] {
              next_group(false);
              boundaries_.pass(column);
            },
            Op::kIfRarely);
        return more;
      };
      b_.loop(one_run, 1);
    });
  }

  /// The last group, if it is not whole.
  void rest() {
    if (!boundaries_.is_limited() || extent_.rest == 0) return whole_rest();
    b_.when({extent_.groups_end, Condition::kLess, boundaries_.needed_end()},
            [&] { whole_rest(); });
  }

  void whole_rest() {
    if (extent_.rest) {
      if (*extent_.rest == 0) return;
      std::ranges::fill(chains_, kNoReg);
      const Int stream = extent_.tail.all() ? extent_.stream : 0;
      return vectors({.column = extent_.groups_end, .stream = stream}, *extent_.rest, extent_.tail,
                     true);
    }
    b_.when({extent_.groups_end, Condition::kLess, extent_.end}, [&] {
      for (std::size_t i = 0; i < chains_.size(); ++i)
        chains_[i] = b_.variable_vector(reductions_[i].identity());
      b_.count(
          extent_.groups_end, extent_.end, b_.width(),
          [&](Int column) {
            const Lanes lanes = b_.first_lanes(b_.min(b_.sub(extent_.end, column), b_.width()));
            vectors({.column = column, .chains_are_variables = true}, 1, lanes, false);
          },
          1);
      close_group(0, chains_.size());
    });
  }

  void close_group(std::size_t first, std::size_t last) {
    for (std::size_t i = first; i < last; ++i) {
      block_[i] = block_[i] == kNoReg
                      ? chains_[i]
                      : reductions_[i].combine(block_[i], chains_[i],
                                               block_is_variable_ ? block_[i] : kNoReg);
    }
  }

  /// `count` vectors of every job.
  void vectors(const BundleOptions& options, int count, const Lanes& last_lanes, bool ends_group) {
    std::size_t chain = 0;
    for (std::size_t first = 0, end = 0; first < jobs_.size(); first = end) {
      const Sweep& sweep = *jobs_[first].sweep;
      const std::size_t reductions = sweep.reductions.size();
      while (end < jobs_.size() && jobs_[end].sweep == &sweep)
        prefetch(jobs_[end++], options.column, count);
      std::array<Chunk, kMaxBundle> chunks = {};
      std::size_t size = 0;
      for (int vector = 0; vector < count; ++vector) {
        for (std::size_t j = first; j < end; ++j) {
          chunks.at(size++) = {
              options.steady ? &boundaries_.steady_row(j) : &jobs_[j].row, &jobs_[j].pointers,
              std::span(chains_).subspan(chain + (j - first) * reductions, reductions),
              vector * b_.width(), vector + 1 == count ? last_lanes : b_.all_lanes()};
        }
      }
      const std::optional<Int> columns = jobs_[first].columns;
      b_.when(columns ? Test{options.column, Condition::kLess, *columns}
                      : Test{0, Condition::kEqual, 0},
              [&] { emit_bundle(lowering_, sweep, std::span(chunks).first(size), options); });
      const std::size_t next = chain + (end - first) * reductions;
      if (ends_group) close_group(chain, next);
      chain = next;
    }
  }

  void prefetch(const Job& job, Int column, int count) {
    for (const auto& [pointer, element_bytes, ahead] : job.prefetches) {
      for (std::int64_t byte = 0; byte < element_bytes * count * b_.width(); byte += kLineBytes) {
        b_.prefetch(b_.at(pointer, column, element_bytes) + (ahead + byte));
      }
    }
  }

  Lowering& lowering_;
  Builder& b_;
  std::span<Job> jobs_;
  const Extent& extent_;
  Boundaries boundaries_;
  // These three run in step, over the reductions of all jobs.
  std::vector<Reduction> reductions_;
  std::vector<Reg> chains_, block_;
  bool block_is_variable_ = false;
};

}  // namespace

Extent whole_extent(Lowering& lowering, const Sweep& sweep) {
  Builder& b = lowering.b;
  const std::int64_t width = b.width(), head = lowering.order.head;
  const SizeClass cols = sweep.head ? SizeClass{head, head} : lowering.size_class;
  const Int end = sweep.head ? head : lowering.cols();
  const std::int64_t last_vector = (cols.max - 1) / width;
  if (last_vector != (cols.min - 1) / width) return partial_extent(lowering, 0, end);

  const Lanes tail = b.first_lanes(b.sub(end, last_vector * width));
  const std::int64_t groups = (last_vector + (tail.all() ? 1 : 0)) / kGroupVectors;
  return {.begin = 0,
          .end = end,
          .groups_end = groups * kGroupVectors * width,
          .rest = static_cast<int>(last_vector + 1 - groups * kGroupVectors),
          .tail = tail,
          .blocked = lowering.order.blocked && !sweep.head};
}

Extent partial_extent(Lowering& lowering, Int begin, Int end) {
  return {.begin = begin,
          .end = end,
          .groups_end = lowering.b.bit_and(end, -lowering.order.group_columns()),
          .rest = std::nullopt,
          .tail = {},
          .blocked = lowering.order.blocked};
}

void sweep_columns(Lowering& lowering, std::span<Job> jobs, const Extent& extent) {
  lowering.b.hoisting_constants([&] {
    for (Job& job : jobs) {
      for (const ir::NodeId id : job.sweep->row_inputs) job.row.get(id);
    }
    ColumnLoop(lowering, jobs, extent).emit();
  });
}

void aim_at_row(Lowering& lowering, Job& job, Int row) {
  Builder& b = lowering.b;
  lowering.for_each_operand(*job.sweep, [&](int operand) {
    const bool moves = lowering.is_per_element(operand) && !row.is(0);
    const Int offset = moves ? b.mul(lowering.stride(operand), row) : 0;
    job.pointers.operands[operand] = b.at(b.add(lowering.data(operand), offset));
  });
}

void set_reductions(Lowering& lowering, const Sweep& sweep, std::span<const Reg> totals,
                    RowValues& values) {
  for (std::size_t i = 0; i < totals.size(); ++i) {
    const ir::NodeId id = sweep.reductions[i];
    values.set(id, Reduction(lowering, id).across_lanes(totals[i]));
  }
}

int run_head(Lowering& lowering, int sweep, Int row, RowValues& values) {
  const std::vector<Sweep>& sweeps = lowering.schedule.sweeps;
  if (sweep == std::ssize(sweeps) || !sweeps[sweep].head) return sweep;
  Job job = {&sweeps[sweep], values};
  aim_at_row(lowering, job, row);
  sweep_columns(lowering, {&job, 1}, whole_extent(lowering, sweeps[sweep]));
  set_reductions(lowering, sweeps[sweep], job.totals, values);
  values.finish_step(sweep);
  return sweep + 1;
}

}  // namespace rowjit::jit::cpu
