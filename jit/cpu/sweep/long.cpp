// One long row, shared among threads. Each sweep is a function of a part of the row, and leaves the
// result of each block in scratch. The step after it is a function too, run by one thread, which
// adds up the blocks in their usual order. A sweep that must be redone is redone there, whole.
#include "jit/cpu/sweep/columns.hpp"
#include "jit/cpu/sweep/reduction.hpp"
#include "jit/cpu/sweep/strategies.hpp"

namespace rowjit::jit::cpu {
namespace {

class Long {
 public:
  explicit Long(StageContext& stage) : stage_(stage), sweeps_(stage.schedule.sweeps) {
    std::int64_t reductions = 0;
    for (const Sweep& sweep : sweeps_)
      reductions = std::max(reductions, std::ssize(sweep.reductions));
    carried_ = stage.reserve({std::ssize(stage.schedule.carried) * kLineBytes});
    blocks_ = stage.reserve({0, reductions * kLineBytes});
    for (std::size_t k = 0; k < stage.schedule.kept.size(); ++k)
      kept_.push_back(stage.reserve(stage.row_of_lanes()));
  }

  std::vector<Function> lower() {
    std::vector<Function> functions;
    functions.push_back(step(kPrologue));
    for (int number = 0; number < std::ssize(sweeps_); ++number) {
      if (sweeps_[number].head) continue;
      functions.push_back(part_of_sweep(number));
      functions.push_back(step(number));
    }
    return functions;
  }

 private:
  RowValues values_at(Lowering& lowering, int number) const {
    return {lowering, 0, 0, {}, RowMemory{lowering.at(carried_), kLineBytes, number, false}};
  }

  Job job_for(Lowering& lowering, int number, RowValues values) const {
    Job job = {&sweeps_[number], std::move(values)};
    aim_at_row(lowering, job, 0);
    lowering.for_each_kept(*job.sweep,
                           [&](int k) { job.pointers.kept[k] = lowering.first(kept_[k]); });
    return job;
  }

  Function part_of_sweep(int number) {
    Lowering lowering(stage_);
    Builder& b = lowering.b;
    Job job = job_for(lowering, number, values_at(lowering, number));
    const Int begin = b.load_int(lowering.field(offsetof(Arguments, first_col)));
    Extent extent =
        partial_extent(lowering, begin, b.load_int(lowering.field(offsetof(Arguments, end_col))));
    extent.blocked = true;
    extent.block_results = lowering.start(blocks_);
    if (!job.sweep->stores.empty()) extent.stream = lowering.streaming_from_start();
    sweep_columns(lowering, {&job, 1}, extent);
    return b.release();
  }

  void add_blocks(Lowering& lowering, const Sweep& sweep, const std::vector<Reg>& results) const {
    Builder& b = lowering.b;
    std::vector<std::pair<Reduction, Reduction::Total>> totals;
    for (const ir::NodeId id : sweep.reductions) {
      const Reduction reduction(lowering, id);
      totals.emplace_back(reduction, reduction.start());
    }
    const Int next = b.variable(lowering.start(blocks_));
    b.count(0, lowering.cols(), lowering.order.block_columns(), [&](Int) {
      for (const auto& [reduction, total] : totals) {
        reduction.add_block(total, b.load(b.at(next)));
        b.advance(next, b.vector_bytes());
      }
    });
    for (std::size_t i = 0; i < results.size(); ++i)
      b.assign(results[i], totals[i].first.finish(totals[i].second));
  }

  Function step(int number) {
    Lowering lowering(stage_);
    Builder& b = lowering.b;
    RowValues values = values_at(lowering, number);
    if (number == kPrologue) {
      values.finish_step(kPrologue);
    } else if (const Sweep& sweep = sweeps_[number]; !sweep.reductions.empty()) {
      std::vector<Reg> totals(sweep.reductions.size());
      for (Reg& total : totals) total = b.declare();
      add_blocks(lowering, sweep, totals);
      const Int redo = b.variable(0);
      settle(lowering, number, {&values, 1}, [&] {
        if (!sweep.after.revisions.empty()) {
          b.when({redo, Condition::kNotEqual, 0}, [&] {
            Job job = job_for(lowering, number, values);
            sweep_columns(lowering, {&job, 1}, whole_extent(lowering, sweep));
            for (std::size_t i = 0; i < totals.size(); ++i) b.assign(totals[i], job.totals[i]);
          });
          b.set(redo, 1);
        }
        set_reductions(lowering, sweep, totals, values);
      });
    }
    run_head(lowering, number + 1, 0, values);
    return b.release();
  }

  StageContext& stage_;
  const std::vector<Sweep>& sweeps_;
  Region carried_, blocks_;
  std::vector<Region> kept_;
};

}  // namespace

std::vector<Function> lower_long(StageContext& stage) { return Long(stage).lower(); }

}  // namespace rowjit::jit::cpu
