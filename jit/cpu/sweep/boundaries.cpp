#include "jit/cpu/sweep/boundaries.hpp"

namespace rowjit::jit::cpu {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;

bool is_long_enough(const Lowering& lowering, const Sweep& sweep) {
  return !sweep.head && lowering.size_class.max > 2 * std::int64_t{lowering.order.group_columns()};
}

/// Whether the rest of the sweep reads a steady value.
bool is_read(const Lowering& lowering, const Sweep& sweep, NodeId id) {
  const auto reads = [&](NodeId user) {
    const Node& node = lowering.program[user];
    const int first = lowering.is_limit_mask(user) ? 1 : 0;
    return !contains(sweep.steady, user) && !contains(sweep.recalls, user) &&
           std::ranges::count(node.arguments().subspan(first), id) > 0;
  };
  return std::ranges::any_of(sweep.nodes, reads) || std::ranges::any_of(sweep.stores, reads);
}

}  // namespace

NodeId limit_of(const Lowering& lowering, const Sweep& sweep) {
  return is_long_enough(lowering, sweep) ? lowering.schedule.limit : ir::kNoNode;
}

Boundaries::Boundaries(Lowering& lowering, std::span<Job> jobs, Int begin)
    : lowering_(lowering), b_(lowering.b), jobs_(jobs) {
  if (!is_long_enough(lowering, *jobs[0].sweep)) return;
  const int group = lowering.order.group_columns();
  if (const NodeId limit = lowering.schedule.limit; limit != ir::kNoNode) {
    Int last = first_limit_ = jobs[0].row.position(limit);
    for (Job& job : jobs.subspan(1)) {
      const Int own = job.row.position(limit);
      first_limit_ = b_.min(first_limit_, own);
      last = b_.max(last, own);
    }
    limited_ = true;
    needed_end_ = b_.bit_and(b_.add(last, group - 1), -group);
  }
  if (std::ranges::all_of(jobs, [](const Job& job) { return job.sweep->steady.empty(); })) return;
  for (std::size_t j = 0; j < jobs.size(); ++j) {
    RowValues& row = rows_.emplace_back(jobs[j].row);
    for (const NodeId id : jobs[j].sweep->steady) {
      if (!is_read(lowering, *jobs[j].sweep, id)) continue;
      const bool is_mask = lowering.program[id].type() == ir::Type::kBool;
      variables_.push_back({j, id, b_.declare(is_mask ? b_.mask_bank() : Bank::kVector)});
      row.set(id, variables_.back().reg);
    }
  }
  steady_end_ = b_.variable(0);
  pass(begin);
}

void Boundaries::pass(Int column) {
  b_.set(steady_end_, first_limit_);
  for (std::size_t j = 0; j < jobs_.size(); ++j) {
    if (std::ranges::count(variables_, j, &Variable::job) == 0) continue;
    RowValues row = jobs_[j].row;
    for (const NodeId id : jobs_[j].sweep->steady) {
      const Node& node = lowering_.program[id];
      if (node.form() != ir::Form::kPositional) continue;
      const Int position = row.position(node.args[0]);
      b_.when({position, Condition::kGreaterEqual, column},
              [&] { b_.set(steady_end_, b_.min(steady_end_, position)); });
      row.set(id, node.opcode == Opcode::kAt ? b_.first_lanes(0).mask
                                             : b_.compare(Predicate::kLessEqual, b_.constant(0),
                                                          row.distance(node.args[0], column)));
    }
    for (const Variable& variable : variables_) {
      if (variable.job == j) b_.assign(variable.reg, row.get(variable.id));
    }
  }
  b_.set(steady_end_, b_.bit_and(steady_end_, -lowering_.order.group_columns()));
}

void Boundaries::pad(const Extent& extent) {
  if (!limited_) return;
  for (Job& job : jobs_) {
    for (const NodeId id : job.sweep->stores) {
      const Node& store = lowering_.program[id];
      const NodeId stored = store.args[0];
      const DType dtype = lowering_.dtype(store.index);
      const Reg padding = b_.round_for(
          dtype, job.row.get(lowering_.is_limit_mask(stored) ? lowering_.program[stored].args[2]
                                                             : stored));
      const auto each_vector = [&](Int begin, Int end, auto write) {
        b_.when({begin, Condition::kLess, end}, [&] {
          b_.count(
              begin, end, b_.width(),
              [&](Int column) {
                write(b_.at(job.pointers.operands[store.index], column, size_of(dtype)), column);
              },
              2);
        });
      };
      const Int begin = b_.max(needed_end_, extent.begin);
      b_.when({extent.stream, Condition::kEqual, 0}, [&] {
        each_vector(begin, extent.groups_end,
                    [&](Address to, Int) { b_.store(to, dtype, padding, b_.all_lanes()); });
      });
      b_.when({extent.stream, Condition::kNotEqual, 0}, [&] {
        each_vector(begin, extent.groups_end,
                    [&](Address to, Int) { b_.stream(to, dtype, padding); });
      });
      if (extent.rest == 0) continue;
      each_vector(b_.max(begin, extent.groups_end), extent.end, [&](Address to, Int column) {
        b_.store(to, dtype, padding,
                 b_.first_lanes(b_.min(b_.sub(extent.end, column), b_.width())));
      });
    }
  }
}

}  // namespace rowjit::jit::cpu
