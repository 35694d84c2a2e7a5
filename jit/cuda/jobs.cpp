#include "jit/cuda/jobs.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/format.hpp"
#include "ir/depth_first.hpp"
#include "jit/cuda/arguments.hpp"
#include "jit/schedule/rewriter.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit::cuda {
namespace {

using ir::Form;
using ir::Node;
using ir::NodeId;
using ir::Opcode;

// What the blocks of a sweep stage may compute for themselves. The values pass through shared
// memory, and the work holds up the block.
constexpr std::size_t kMostOwnValues = 6;
constexpr NodeId kMostOwnNodes = 64;

/// Values that pass through the workspace: intermediates by their numbers, and totals by the
/// complements of theirs.
using Passed = std::set<int>;

bool meet(const Passed& a, const Passed& b) {
  return std::ranges::any_of(a, [&](int value) { return b.contains(value); });
}

struct Uses {
  Passed reads = {}, writes = {};
};

/// The least that can be moved: one store, all expectations, or the reductions of one stage.
struct Task : Job, Uses {
  bool has_outputs = false;
  bool picks_elements = false;  // A sweep stage may replace those.
  bool is_cheap = true;
};
using Tasks = std::vector<Task>;

struct Sweeps : Uses {
  SweepStage stage;
};

ir::Interface without_operands(const ir::Interface& interface) {
  return {interface.axes, {}, interface.scalars, interface.flush_subnormals};
}

int declare(ir::Builder& builder, std::vector<Source>& sources, Source source,
            const ir::Operand& operand) {
  for (int i = 0; i < std::ssize(sources); ++i) {
    if (sources[i].kind == source.kind && sources[i].index == source.index) return i;
  }
  sources.push_back(source);
  return builder.declare(operand);
}

/// One Program with the nodes of all scalar stages.
class Pool {
 public:
  Pool(const ir::Interface& interface, Plan& plan)
      : builder_(without_operands(interface)),
        totals_(plan.totals),
        from_totals_(plan.intermediates.size(), ir::kNoNode) {}

  [[nodiscard]] const ir::Program& program() const { return builder_.program(); }
  [[nodiscard]] const std::vector<Source>& sources() const { return sources_; }

  void add(const ScalarStage& stage, Tasks& tasks) {
    const bool reduces = stage.program.reductions() > 0, has_totals = reduces && stage.kept == 0;
    Job sums = {Job::Kind::kTotals, 0, stage.reduced, {}, static_cast<int>(totals_.size())};
    std::vector<NodeId> ids, stores;
    for (Node node : stage.program.nodes) {
      for (NodeId& argument : node.args)
        argument = argument == ir::kNoNode ? argument : ids[argument];
      NodeId& id = ids.emplace_back(copy(stage, node));
      if (node.opcode == Opcode::kExpect) {
        check_.nodes.push_back(id);
        check_.kept |= stage.kept;
      } else if (node.opcode == Opcode::kStore) {
        stores.push_back(id);
      } else if (has_totals && node.form() == Form::kReduction) {
        sums.nodes.push_back(id);
        id = builder_.make({.opcode = Opcode::kUniform, .index = static_cast<int>(totals_.size())})
                 .id;
        totals_.push_back({node.axes, node.opcode != Opcode::kSum});
      }
    }
    if (has_totals) tasks.push_back(task_of(sums));
    if (reduces && !has_totals) {
      tasks.push_back(task_of({Job::Kind::kStores, stage.kept, stage.reduced, stores}));
      return;
    }
    for (const NodeId id : stores) {
      tasks.push_back(task_of({Job::Kind::kStores, stage.kept, 0, {id}}));
      if (has_totals) compute_where_loaded(program()[id]);
    }
  }

  /// Once all stages are added.
  void add_check(Tasks& tasks) const {
    if (!check_.nodes.empty()) tasks.insert(tasks.begin(), task_of(check_));
  }

 private:
  NodeId copy(const ScalarStage& stage, Node node) {
    if (!names_operand(info(node.opcode).attribute)) return builder_.make(node).id;
    const Source source = stage.sources[node.index];
    if (source.kind == Source::Kind::kIntermediate && from_totals_[source.index] != ir::kNoNode)
      return from_totals_[source.index];
    node.index = declare(builder_, sources_, source, stage.program.operands[node.index]);
    return builder_.make(node).id;
  }

  /// Later stages then need not wait for this store.
  void compute_where_loaded(Node store) {
    const auto [kind, index] = sources_[store.index];
    if (kind != Source::Kind::kIntermediate) return;
    const ir::Value value = {builder_, store.args[0]};
    from_totals_[index] = rounded(value, program().operands[store.index].dtype).id;
  }

  [[nodiscard]] Task task_of(const Job& job) const {
    Task task = {job, {}};
    std::vector<bool> seen(program().nodes.size());
    const auto enter = [&](NodeId id) { return !seen[id]; };
    const auto note = [&](NodeId id) {
      const Node& node = program()[id];
      seen[id] = true;
      if (node.opcode == Opcode::kUniform) task.reads.insert(~node.index);
      if (node.form() == Form::kReduction || node.opcode == Opcode::kExp ||
          node.opcode == Opcode::kExpNonPositive || node.opcode == Opcode::kLog) {
        task.is_cheap = false;
      }
      if (!names_operand(info(node.opcode).attribute)) return;
      if (const auto [kind, index] = sources_[node.index]; kind == Source::Kind::kIntermediate) {
        (node.opcode == Opcode::kStore ? task.writes : task.reads).insert(index);
      } else if (node.opcode == Opcode::kStore) {
        task.has_outputs = true;
      } else if (program().operands[node.index].axes == program().all_axes()) {
        task.picks_elements = true;
      }
    };
    for (const NodeId id : job.nodes) depth_first(program(), id, enter, note);
    for (int i = 0; job.kind == Job::Kind::kTotals && i < std::ssize(job.nodes); ++i)
      task.writes.insert(~(job.first_total + i));
    return task;
  }

  ir::Builder builder_;
  std::vector<Source> sources_;
  std::vector<Total>& totals_;
  std::vector<NodeId> from_totals_;  // For each intermediate: its value, if that is not loaded.
  Job check_ = {Job::Kind::kCheck};
};

/// Makes one stage of some tasks.
class Extractor : public Rewriter<Extractor> {
 public:
  Extractor(const Pool& pool, std::span<const Task> tasks)
      : Rewriter(pool.program(), without_operands(pool.program())), pool_(pool) {
    for (const Task& task : tasks) {
      std::vector<NodeId>& nodes = job_for(task).nodes;
      for (const NodeId id : task.nodes) nodes.push_back(get(id).id);
    }
  }

  [[nodiscard]] Needs needs(NodeId id) const { return old_[id].args; }

  ir::Value rewrite(NodeId id) {
    Node node = old_[id];
    if (names_operand(info(node.opcode).attribute)) {
      node.index =
          declare(builder_, sources_, pool_.sources()[node.index], old_.operands[node.index]);
    }
    return copy(node);
  }

  [[nodiscard]] std::size_t operands() const { return sources_.size(); }
  [[nodiscard]] NodeId nodes() const { return builder_.program().size(); }
  [[nodiscard]] bool fits_a_kernel() const {
    return operands() <= kScalarOperands && jobs_.size() <= kMostJobs;
  }

  StageCode& add_to(Plan& plan) {
    plan.stages.emplace_back(ScalarStage{builder_.release(), std::move(sources_), 0, 0});
    StageCode& code = plan.stage_code.emplace_back();
    code.jobs = std::move(jobs_);
    return code;
  }

 private:
  /// Plain stores share a job, and so the values that they have in common.
  Job& job_for(const Job& task) {
    const auto found = std::ranges::find_if(jobs_, [&](const Job& job) {
      return job.kind == Job::Kind::kStores && task.kind == job.kind && task.phase == job.phase &&
             task.kept == job.kept && task.reduced == 0 && job.reduced == 0;
    });
    if (found != jobs_.end()) return *found;
    jobs_.push_back(task);
    jobs_.back().nodes.clear();
    return jobs_.back();
  }

  const Pool& pool_;
  std::vector<Source> sources_;
  std::vector<Job> jobs_;
};

class Regrouper {
 public:
  Regrouper(Plan& plan, const ir::Interface& interface) : plan_(plan), pool_(interface, plan) {
    for (Stage& stage : std::exchange(plan.stages, {})) {
      if (const auto* const scalar = std::get_if<ScalarStage>(&stage)) {
        pool_.add(*scalar, gaps_.back());
      } else {
        add_sweeps(std::get<SweepStage>(std::move(stage)));
      }
    }
    pool_.add_check(gaps_[0]);
    plan.expects = pool_.program().find(Opcode::kExpect) != ir::kNoNode;
  }

  void run() {
    for (Tasks& tasks : gaps_) tasks = still_needed(tasks);
    join_last_gap();
    if (plan_.expects || !leave_to_sweeps()) {
      add_kernels(take_first_kernel());
      leave_to_sweeps();
    }
    for (std::size_t gap = 0; gap < gaps_.size(); ++gap) {
      add_kernels(gaps_[gap]);
      if (gap == 0 && !own_.empty()) {
        add_first_sweeps();
      } else if (gap < sweeps_.size()) {
        plan_.stages.emplace_back(std::move(sweeps_[gap].stage));
        plan_.stage_code.emplace_back();
      }
    }
    const auto first = std::ranges::find(plan_.stage_code, false, &StageCode::is_in_next);
    if (first == plan_.stage_code.end()) return;
    first->clears_counters = std::ranges::any_of(plan_.stage_code, &StageCode::has_phases);
    for (auto code = first + 1; code != plan_.stage_code.end(); ++code)
      code->may_be_stopped = plan_.expects;
    for (int index = 0; index < std::ssize(plan_.intermediates); ++index)
      plan_.intermediates[index].in_memory = stored_.contains(index);
  }

 private:
  void add_sweeps(SweepStage stage) {
    Uses uses;
    for (std::size_t i = 0; i < stage.sources.size(); ++i) {
      if (stage.sources[i].kind != Source::Kind::kIntermediate) continue;
      (stage.program.operands[i].output ? uses.writes : uses.reads).insert(stage.sources[i].index);
    }
    stored_.insert(uses.writes.begin(), uses.writes.end());
    sweeps_.push_back({std::move(uses), std::move(stage)});
    gaps_.emplace_back();
  }

  /// Without the tasks that nothing reads, or only sweep stages ahead of `first`.
  [[nodiscard]] Tasks still_needed(Tasks tasks, std::size_t first = 0) const {
    std::erase_if(tasks, [&](const Task& task) {
      const auto reads = [&](const Uses& other) { return meet(other.reads, task.writes); };
      const auto has_reader = [&](const Tasks& gap) { return std::ranges::any_of(gap, reads); };
      return !task.has_outputs && task.kind != Job::Kind::kCheck &&
             std::ranges::none_of(std::span(sweeps_).subspan(first), reads) &&
             std::ranges::none_of(gaps_, has_reader);
    });
    return tasks;
  }

  /// Whether the tasks may run on the other side of the sweep stages from `first` up to `end`.
  [[nodiscard]] bool can_pass(const Tasks& tasks, std::size_t first, std::size_t end) const {
    return std::ranges::all_of(tasks, [&](const Task& task) {
      return !task.picks_elements &&
             std::none_of(sweeps_.begin() + first, sweeps_.begin() + end, [&](const Uses& sweeps) {
               return meet(task.reads, sweeps.writes) || meet(task.writes, sweeps.reads);
             });
    });
  }

  void join_last_gap() {
    const std::size_t last = sweeps_.size();
    for (std::size_t gap = last; gap-- > 1;) {
      if (gaps_[gap].empty()) continue;
      if (!can_pass(gaps_[last], gap, last)) return;
      for (Task& task : std::exchange(gaps_[last], {})) gaps_[gap].push_back(std::move(task));
      return;
    }
  }

  /// The tasks that wait for nothing. No output is written before the data has been checked.
  Tasks take_first_kernel() {
    Tasks first;
    for (Task& task : std::exchange(gaps_[0], {})) {
      const bool waits = !task.reads.empty() || (task.has_outputs && plan_.expects);
      (waits ? gaps_[0] : first).push_back(std::move(task));
    }
    return first;
  }

  /// Empties the first gap, if the first sweep stage can compute what it needs from there and a
  /// later kernel can take the rest.
  bool leave_to_sweeps() {
    if (sweeps_.empty() || sweeps_[0].stage.across_rows) return false;
    const ir::AxisSet rows = pool_.program().row_axes();
    Tasks own;
    for (Task task : gaps_[0]) {
      if (!meet(task.writes, sweeps_[0].reads)) continue;
      const auto feeds_it = [&](const Task& other) { return meet(other.writes, task.reads); };
      if (!task.is_cheap || task.picks_elements || (task.kept & ~rows) != 0 ||
          std::ranges::any_of(gaps_[0], feeds_it)) {
        return false;
      }
      task.kept = rows;
      own.push_back(std::move(task));
    }
    const Extractor stage(pool_, own);
    const std::size_t bytes = sizeof(SweepCall) + sizeof(ScalarCall) +
                              sweeps_[0].stage.sources.size() * sizeof(SweepOperand) +
                              stage.operands() * sizeof(ScalarOperand);
    if (own.size() > kMostOwnValues || stage.nodes() > kMostOwnNodes || bytes > kParameterBytes)
      return false;

    if (const Tasks rest = still_needed(gaps_[0], 1); !rest.empty()) {
      const auto next = std::find_if(gaps_.begin() + 1, gaps_.end(),
                                     [](const Tasks& tasks) { return !tasks.empty(); });
      if (next == gaps_.end() || !can_pass(rest, 1, next - gaps_.begin())) return false;
      next->insert(next->begin(), rest.begin(), rest.end());
    }
    gaps_[0].clear();
    own_ = std::move(own);
    return true;
  }

  void add_first_sweeps() {
    Extractor stage(pool_, own_);
    StageCode code;
    code.own_operands = static_cast<int>(stage.operands());
    stage.add_to(plan_).is_in_next = true;
    for (const Task& task : own_) code.own_values.push_back(*task.writes.begin());
    plan_.stages.emplace_back(std::move(sweeps_[0].stage));
    plan_.stage_code.push_back(std::move(code));
  }

  /// One kernel, unless its parameter would be too large.
  void add_kernels(Tasks tasks) {
    for (auto task = tasks.begin(); task != tasks.end(); ++task) {
      for (const Task& earlier : std::span(tasks.begin(), task)) {
        if (meet(earlier.writes, task->reads))
          task->phase = std::max(task->phase, earlier.phase + 1);
      }
      stored_.insert(task->writes.begin(), task->writes.end());
    }
    std::ranges::stable_sort(tasks, {}, &Task::phase);
    for (std::span<const Task> rest = tasks; !rest.empty();) {
      std::size_t count = rest.size();
      while (!Extractor(pool_, rest.first(count)).fits_a_kernel()) --count;
      if (count == 0) unsupported(formatted("a stage of more than {} operands", kScalarOperands));
      Extractor(pool_, rest.first(count)).add_to(plan_);
      rest = rest.subspan(count);
    }
  }

  Plan& plan_;
  Pool pool_;
  std::vector<Sweeps> sweeps_;
  std::vector<Tasks> gaps_ = {{}};  // Ahead of each sweep stage, and after the last.
  Tasks own_;                       // For the blocks of the first sweep stage.
  Passed stored_;
};

}  // namespace

void regroup_scalar_stages(Plan& plan) {
  if (const auto* const scalar = plan.find<ScalarStage>()) {
    Regrouper(plan, without_operands(scalar->program)).run();
  } else {
    plan.stage_code.resize(plan.stages.size());
  }
}

std::string describe_jobs(const StageCode& code) {
  if (code.is_in_next) return "  computed by the blocks of the next stage, for their rows\n";
  constexpr std::array<std::string_view, 3> kVerbs = {"stores", "totals", "checks"};
  std::string text;
  for (const Job& job : code.jobs) {
    text += formatted("  in phase {}, a job {}", job.phase, kVerbs[static_cast<int>(job.kind)]);
    for (int i = 0; i < std::ssize(job.nodes); ++i) {
      text += formatted(" %{}", job.nodes[i]);
      if (job.kind == Job::Kind::kTotals) text += formatted(" as uniform {}", job.first_total + i);
    }
    text += '\n';
  }
  return text;
}

}  // namespace rowjit::jit::cuda
