// Wider rows run in a software pipeline. At turn t, phase k runs the k-th whole sweep on row t - k.
// When every phase has a row they share one loop, so that the loads of one hide behind the
// arithmetic and stores of the others. At the two ends, and to redo a sweep, each runs alone.
#include <bit>
#include <optional>
#include <utility>

#include "jit/cpu/sweep/boundaries.hpp"
#include "jit/cpu/sweep/columns.hpp"
#include "jit/cpu/sweep/lead.hpp"
#include "jit/cpu/sweep/strategies.hpp"

namespace rowjit::jit::cpu {
namespace {

// Fetching outputs ahead too gains about 8% from memory, and costs 2% in cache.
constexpr int kPrefetchBytes = 2048;
// A longer row does not fit in L2 three times: as input, as kept value and as output.
constexpr std::int64_t kColumnsInCache = 160 << 10;
// Fewer rows do not repay a widened copy of their weights, and each of their sweeps runs alone.
// That costs up to 10% where a view comes from memory in such short runs.
constexpr int kRowsToWiden = 8;

/// Later phases go first, and read a kept value just before its place is written again. A phase
/// that may be redone needs it for longer.
int copies_of(const Lifetime& kept, const Schedule& schedule) {
  const auto sweeps = std::span(schedule.sweeps).subspan(kept.from + 1, kept.to - kept.from);
  const auto rows = static_cast<unsigned>(std::ranges::count(sweeps, false, &Sweep::head) +
                                          (schedule.step(kept.to).revisions.empty() ? 0 : 1));
  return static_cast<int>(std::bit_ceil(rows));
}

/// A workspace is sized for the class kernel, whose shorter rows' exact kernels may keep more.
std::int64_t scratch_of_shorter_rows(const StageContext& stage) {
  const std::int64_t cols = longest_kept_widened(stage.program);
  SweepVariant variant = stage.variant;
  if (cols < variant.cols.min || cols >= variant.cols.max) return 0;
  variant.cols = {cols, cols};
  const Schedule schedule = cut_into_sweeps(stage.program, keeping_for(stage.program, variant));
  std::int64_t bytes = 0;
  for (const Lifetime& kept : schedule.kept)
    bytes += copies_of(kept, schedule) * size_of(variant.lane) * cols;
  return bytes;
}

class Medium {
 public:
  explicit Medium(StageContext& stage)
      : lowering_(stage), b_(lowering_.b), schedule_(stage.schedule) {
    for (int number = 0; number < std::ssize(schedule_.sweeps); ++number) {
      if (!schedule_.sweeps[number].head) phases_.push_back({number});
    }
    for (const Lifetime& kept : schedule_.kept) {
      const int copies = copies_of(kept, schedule_);
      rings_.push_back({stage.reserve(stage.row_of_lanes(), copies), copies});
    }
    stage.scratch.fixed = std::max(stage.scratch.fixed, scratch_of_shorter_rows(stage));
    // The weights of longer rows would crowd the cache.
    if (phases_.size() == 1 || stage.variant.order.compensated) return;
    for (int index = 0; index < std::ssize(stage.program.operands); ++index) {
      const ir::Operand& operand = stage.program.operands[index];
      if (operand.axes == ir::kPerColumn && !operand.output && size_of(lowering_.dtype(index)) == 2)
        widened_.emplace_back(index, stage.reserve(stage.row_of_lanes()));
    }
  }

  Function lower() {
    const int count = static_cast<int>(phases_.size());
    declare_carried();
    if (!widened_.empty()) b_.when(weights_are_ready(), [&] { widen_weights(); });
    if (Lead::is_possible(lowering_)) {
      std::vector<const Sweep*> sweeps;
      sweeps.reserve(phases_.size());
      for (const Phase& phase : phases_) sweeps.push_back(&sweep_of(phase));
      lead_.emplace(lowering_, sweeps);
    }
    choose_host();
    turn_ = b_.variable(0);
    b_.loop([&] {
      b_.when({turn_, Condition::kLess, lowering_.rows()}, [&] {
        RowValues values(lowering_, turn_);
        values.finish_step(kPrologue);
        carry_on(0, 0, turn_, values);
      });
      for (Phase& phase : phases_) {
        for (std::size_t i = 0; i < sweep_of(phase).reductions.size(); ++i)
          phase.totals.push_back(b_.declare());
      }
      choose_sharing();
      if (lead_) store_outside_loop();
      b_.when({alone_, Condition::kEqual, 0}, [&] { together(); });
      for (int k = count - 1; k >= 0; --k) {
        const Int row = b_.sub(turn_, k);
        b_.when({row, Condition::kUnsignedLess, lowering_.rows()}, [&] { finish(k, row); });
      }
      b_.advance(turn_, 1);
      return Test{turn_, Condition::kLess, b_.add(lowering_.rows(), count - 1)};
    });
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

  Int streams() { return lead_ ? lowering_.streaming() : lowering_.streaming_from_start(); }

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

  /// The first kept value of a long row waits in an output's memory, unless that is stored past
  /// the cache or replaces an input.
  void choose_host() {
    const std::vector<ir::Operand>& operands = lowering_.program.operands;
    if (rings_.empty() || lowering_.size_class.max <= kColumnsInCache ||
        schedule_.limit != ir::kNoNode)
      return;
    for (const ir::NodeId id : schedule_.sweeps.back().stores) {
      if (lowering_.dtype(lowering_.program[id].index) == b_.lane())
        host_ = lowering_.program[id].index;
    }
    if (host_ < 0) return;
    hosted_ = b_.variable(1);
    const auto unless = [&](const Test& test) { b_.when(test, [&] { b_.set(hosted_, 0); }); };
    unless({kColumnsInCache, Condition::kGreaterEqual, lowering_.cols()});
    unless({streams(), Condition::kNotEqual, 0});
    for (int input = 0; input < std::ssize(operands); ++input) {
      if (!operands[input].output)
        unless({lowering_.data(input), Condition::kEqual, lowering_.data(host_)});
    }
  }

  Test weights_are_ready() {
    if (widened_.empty()) return {0, Condition::kEqual, 0};
    return {lowering_.rows(), Condition::kGreaterEqual, kRowsToWiden};
  }

  /// For the shared loop, which would otherwise widen them again for each row.
  void widen_weights() {
    const Int cols = lowering_.cols(), whole = b_.bit_and(cols, -b_.width());
    for (const auto& [operand, copy] : widened_) {
      const DType dtype = lowering_.dtype(operand);
      const Int from = lowering_.data(operand);
      const Address to = lowering_.first(copy);
      const auto widen = [&](Int column) {
        b_.store(b_.at(to, column, 4), b_.load(b_.at(from, column, 2), dtype, b_.all_lanes()));
      };
      b_.count(0, whole, b_.width(), widen);
      b_.when({whole, Condition::kLess, cols}, [&] { widen(b_.sub(cols, b_.width())); });
    }
  }

  RowValues values_at(const Phase& phase, Int row) {
    RowValues values(lowering_, row);
    for (const auto& [id, variable] : phase.carried) values.set(id, variable);
    return values;
  }

  /// Runs what lies between sweep `next` and phase `k`, and gives that phase its row values.
  void carry_on(int k, int next, Int row, RowValues& values) {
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
      if (k > 0 || host_ < 0) return;
      const Int place = b_.pointer(job.pointers.kept[k]);
      b_.when({hosted_, Condition::kNotEqual, 0}, [&] {
        b_.set(place, b_.add(lowering_.data(host_), b_.mul(lowering_.stride(host_), row)));
      });
      job.pointers.kept[k] = b_.at(place);
      job.pointers.scratch_is_padded = false;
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
      extent.stream = streams();
      extent.prefetch_stores = kPrefetchBytes;
    }
    sweep_columns(lowering_, jobs, extent);
  }

  void take_totals(const Phase& phase, const Job& job) {
    for (std::size_t i = 0; i < job.totals.size(); ++i) b_.assign(phase.totals[i], job.totals[i]);
  }

  void choose_sharing() {
    alone_ = phases_.size() == 1 ? 1 : b_.variable(1);
    if (alone_.known()) return;
    b_.when({turn_, Condition::kGreaterEqual, std::ssize(phases_) - 1}, [&] {
      b_.when({turn_, Condition::kLess, lowering_.rows()}, [&] {
        b_.when(weights_are_ready(),
                [&] { b_.when(limits_are_close(), [&] { b_.set(alone_, 0); }); });
      });
    });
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

  /// An input is fetched ahead by the first phase that reads it.
  void fetch_inputs(std::span<Job> jobs) {
    unsigned fetched = 0;
    for (auto job = jobs.rbegin(); job != jobs.rend(); ++job) {
      lowering_.for_each_operand(*job->sweep, [&](int operand) {
        if (!lowering_.is_per_element(operand) || lowering_.program.operands[operand].output ||
            (std::exchange(fetched, fetched | 1U << operand) >> operand & 1) != 0) {
          return;
        }
        // What follows a limit is never read, nor what follows the row of a view. The next row is.
        const std::int64_t size = size_of(lowering_.dtype(operand));
        const auto [least, most] = lowering_.size_class;
        const std::int64_t page = kPageBytes / size;
        const bool is_short = least > kLineBytes / size && least < page && most <= page;
        const Address own = job->pointers.operands[operand];
        if (!is_short && (schedule_.limit == ir::kNoNode || lowering_.order.compensated))
          return job->prefetches.push_back({own, size, kPrefetchBytes});
        const int rows = most < kPrefetchBytes / size ? 2 : 1;
        job->prefetches.push_back(
            {b_.at(b_.pointer(b_.at(own, lowering_.stride(operand), rows))), size, 0});
      });
    }
  }

  /// With a lead: those columns of the last phase that the shared loop does not take.
  void store_outside_loop() {
    const Int row = b_.sub(turn_, std::ssize(phases_) - 1);
    lead_->place(row);
    b_.when({row, Condition::kUnsignedLess, lowering_.rows()}, [&] {
      lead_->for_each_other_part(alone_, [&](Int first, Int columns) {
        Job job = job_for(phases_.back(), row, values_at(phases_.back(), row));
        lead_->move_on(job, first);
        job.pointers.scratch_is_padded = false;
        if (phases_.size() == 1) fetch_inputs({&job, 1});
        Extent extent = partial_extent(lowering_, 0, columns);
        extent.stream = streams();
        extent.prefetch_stores = kPrefetchBytes;
        sweep_columns(lowering_, {&job, 1}, extent);
      });
    });
  }

  void together() {
    std::vector<Job> jobs;
    jobs.reserve(phases_.size());
    for (int k = static_cast<int>(phases_.size()) - 1; k >= 0; --k) {
      const Int row = b_.sub(turn_, k);
      Job& job = jobs.emplace_back(job_for(phases_[k], row, values_at(phases_[k], row)));
      for (const auto& [operand, copy] : widened_) {
        job.pointers.operands[operand] = lowering_.first(copy);
        job.pointers.widened |= 1U << operand;
      }
    }
    if (lead_) lead_->share(jobs[0]);
    fetch_inputs(jobs);
    run(jobs);
    for (std::size_t k = 0; k < phases_.size(); ++k)
      take_totals(phases_[k], jobs[jobs.size() - 1 - k]);
  }

  void finish(int k, Int row) {
    const Phase& phase = phases_[k];
    const Sweep& sweep = sweep_of(phase);
    RowValues values = values_at(phase, row);
    const bool may_redo = !sweep.after.revisions.empty();
    const bool has_run = lead_ && &phase == &phases_.back();
    const Int alone = has_run ? 0 : may_redo ? b_.variable(alone_) : alone_;
    settle(lowering_, phase.sweep, {&values, 1}, [&] {
      b_.when(
          {alone, Condition::kNotEqual, 0},
          [&] {
            Job job = job_for(phase, row, values);
            if (phases_.size() == 1) fetch_inputs({&job, 1});
            run({&job, 1});
            take_totals(phase, job);
          },
          Op::kIfRarely);
      if (may_redo) b_.set(alone, 1);
      set_reductions(lowering_, sweep, phase.totals, values);
    });
    carry_on(k + 1, phase.sweep + 1, row, values);
  }

  Lowering lowering_;
  Builder& b_;
  const Schedule& schedule_;
  std::vector<Phase> phases_;
  std::vector<Ring> rings_;
  std::vector<std::pair<int, Region>> widened_;  // Inputs of 16 bits for each column, and copies.
  std::optional<Lead> lead_;
  int host_ = -1;  // See choose_host. It is used if `hosted_` is not zero.
  Int hosted_;
  Int turn_;
  Int alone_;  // Not zero if the phases did not share a loop in this turn.
};

}  // namespace

Function lower_medium(StageContext& stage) { return Medium(stage).lower(); }

}  // namespace rowjit::jit::cpu
