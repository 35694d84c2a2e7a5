// Wider rows run in a software pipeline. At turn t, phase k runs the k-th whole sweep on row t - k.
// When every phase has a row they share one loop, so that the loads of one hide behind the
// arithmetic and stores of the others. At the two ends, and to redo a sweep, each runs alone.
#include <bit>
#include <utility>

#include "jit/x86/boundaries.hpp"
#include "jit/x86/columns.hpp"
#include "jit/x86/strategies.hpp"

namespace rowjit::jit::x86 {
namespace {

// Fetching outputs ahead too gains about 8% from memory, and costs 2% in cache.
constexpr int kPrefetchBytes = 1024;

class Medium {
 public:
  explicit Medium(StageContext& stage)
      : lowering_(stage), b_(lowering_.b), schedule_(stage.schedule) {
    for (int number = 0; number < std::ssize(schedule_.sweeps); ++number) {
      if (!schedule_.sweeps[number].head) phases_.push_back({number});
    }
    // Later phases go first, and read a kept value just before its place is written again. A phase
    // that may be redone needs it for longer.
    for (const Lifetime& kept : schedule_.kept) {
      const auto rows = static_cast<unsigned>(
          std::ranges::count_if(
              phases_, [&](const Phase& p) { return kept.from < p.sweep && p.sweep <= kept.to; }) +
          (schedule_.step(kept.to).revisions.empty() ? 0 : 1));
      const int copies = static_cast<int>(std::bit_ceil(rows));
      rings_.push_back({stage.reserve(stage.per_column(4), copies), copies});
    }
  }

  Function lower() {
    const int count = static_cast<int>(phases_.size());
    declare_carried();
    turn_ = b_.variable(0);
    b_.loop([&] {
      b_.when({turn_, Condition::kLess, lowering_.rows()}, [&] {
        RowValues values(lowering_, turn_);
        values.finish_step(kPrologue);
        hand_on(0, 0, turn_, values);
      });
      for (Phase& phase : phases_) {
        for (std::size_t i = 0; i < sweep_of(phase).reductions.size(); ++i)
          phase.totals.push_back(b_.declare());
      }
      alone_ = b_.variable(1);
      if (count > 1) {
        b_.when({turn_, Condition::kGreaterEqual, count - 1}, [&] {
          b_.when({turn_, Condition::kLess, lowering_.rows()},
                  [&] { b_.when(limits_are_close(), [&] { together(); }); });
        });
      }
      for (int k = count - 1; k >= 0; --k) {
        const Int row = b_.sub(turn_, k);
        b_.when({row, Condition::kUnsignedLess, lowering_.rows()}, [&] { finish(k, row); });
      }
      b_.advance(turn_, 1);
      return Test{turn_, Condition::kLess, b_.add(lowering_.rows(), count - 1)};
    });
    lowering_.fence_streams();
    return b_.release();
  }

 private:
  struct Phase {
    int sweep;
    std::vector<std::pair<ir::NodeId, Reg>> carried = {};  // Variables, set in the turn before.
    std::vector<Reg> totals = {};
  };
  struct Ring {
    Region first;
    int copies;
  };

  [[nodiscard]] const Sweep& sweep_of(const Phase& phase) const {
    return schedule_.sweeps[phase.sweep];
  }

  void declare_carried() {
    for (Phase& phase : phases_) {
      for (const Lifetime& carried : schedule_.carried) {
        if (phase.sweep <= carried.from || phase.sweep > carried.to) continue;
        const bool is_mask = lowering_.program[carried.id].type() == ir::Type::kBool;
        phase.carried.emplace_back(carried.id,
                                   b_.declare(is_mask ? b_.mask_bank() : Bank::kVector));
      }
    }
  }

  RowValues values_at(const Phase& phase, Int row) {
    RowValues values(lowering_, row);
    for (const auto& [id, variable] : phase.carried) values.set(id, variable);
    return values;
  }

  /// Runs what lies between sweep `next` and phase `k`, and gives that phase its row values.
  void hand_on(int k, int next, Int row, RowValues& values) {
    run_head(lowering_, next, row, values);
    if (k == std::ssize(phases_)) return;
    for (const auto& [id, variable] : phases_[k].carried) b_.assign(variable, values.get(id));
  }

  Job job_for(const Phase& phase, Int row, RowValues values) {
    Job job = {&sweep_of(phase), std::move(values)};
    aim_at_row(lowering_, job, row);
    lowering_.for_each_kept(*job.sweep, [&](int k) {
      const auto& [first, copies] = rings_[k];
      const Int offset =
          copies == 1 ? 0 : b_.mul(b_.bit_and(row, copies - 1), lowering_.bytes(first.size));
      job.pointers.kept[k] =
          offset.is(0) ? lowering_.first(first) : b_.at(b_.add(lowering_.start(first), offset));
    });
    return job;
  }

  void run(std::span<Job> jobs) {
    Extent extent = whole_extent(lowering_, *jobs[0].sweep);
    // Without a limit a sweep runs alone for a row or two of each call, which matters only if rows
    // are huge.
    const bool often = jobs.size() == phases_.size() || lowering_.order.compensated ||
                       schedule_.limit != ir::kNoNode;
    if (often && !jobs[0].sweep->stores.empty()) {
      extent.stream = lowering_.stream_alignment();
      extent.prefetch_stores = kPrefetchBytes;
    }
    sweep_columns(lowering_, jobs, extent);
  }

  void take_totals(const Phase& phase, const Job& job) {
    for (std::size_t i = 0; i < job.totals.size(); ++i) b_.assign(phase.totals[i], job.totals[i]);
  }

  /// Rows that share a loop all go as far as the longest.
  Test limits_are_close() {
    const ir::NodeId limit = limit_of(lowering_, sweep_of(phases_[0]));
    if (limit == ir::kNoNode) return {0, Condition::kEqual, 0};
    Int least = RowValues(lowering_, turn_).position(limit), most = least;
    for (int k = 1; k < std::ssize(phases_); ++k) {
      const Int own = RowValues(lowering_, turn_, -k).position(limit);
      least = b_.min(least, own);
      most = b_.max(most, own);
    }
    return {b_.sub(most, least), Condition::kLess, lowering_.order.group_columns()};
  }

  void together() {
    std::vector<Job> jobs;
    jobs.reserve(phases_.size());
    for (int k = static_cast<int>(phases_.size()) - 1; k >= 0; --k) {
      const Int row = b_.sub(turn_, k);
      jobs.push_back(job_for(phases_[k], row, values_at(phases_[k], row)));
    }
    // An input is fetched ahead by the first phase that reads it.
    unsigned fetched = 0;
    for (auto job = jobs.rbegin(); job != jobs.rend(); ++job) {
      lowering_.for_each_operand(*job->sweep, [&](int operand) {
        if (!lowering_.is_per_element(operand) || lowering_.program.operands[operand].output ||
            (std::exchange(fetched, fetched | 1U << operand) >> operand & 1) != 0) {
          return;
        }
        // What follows a limit is not wanted, but the next row is.
        const bool next_row = schedule_.limit != ir::kNoNode && !lowering_.order.compensated;
        const Address own = job->pointers.operands[operand];
        job->prefetches.push_back(
            {next_row ? b_.at(b_.pointer(b_.at(own, lowering_.stride(operand)))) : own,
             size_of(lowering_.dtype(operand)), next_row ? 0 : kPrefetchBytes});
      });
    }
    run(jobs);
    for (std::size_t k = 0; k < phases_.size(); ++k)
      take_totals(phases_[k], jobs[jobs.size() - 1 - k]);
    b_.set(alone_, 0);
  }

  void finish(int k, Int row) {
    const Phase& phase = phases_[k];
    const Sweep& sweep = sweep_of(phase);
    RowValues values = values_at(phase, row);
    const bool may_redo = !sweep.after.revisions.empty();
    const Int alone = may_redo ? b_.variable(alone_) : alone_;
    settle(lowering_, phase.sweep, {&values, 1}, [&] {
      b_.when(
          {alone, Condition::kNotEqual, 0},
          [&] {
            Job job = job_for(phase, row, values);
            run({&job, 1});
            take_totals(phase, job);
          },
          Op::kIfRarely);
      if (may_redo) b_.set(alone, 1);
      set_reductions(lowering_, sweep, phase.totals, values);
    });
    hand_on(k + 1, phase.sweep + 1, row, values);
  }

  Lowering lowering_;
  Builder& b_;
  const Schedule& schedule_;
  std::vector<Phase> phases_;
  std::vector<Ring> rings_;
  Int turn_;
  Int alone_;  // Not zero if the phases did not share a loop in this turn.
};

}  // namespace

Function lower_medium(StageContext& stage) { return Medium(stage).lower(); }

}  // namespace rowjit::jit::x86
