#include "jit/schedule/column_sums.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "jit/schedule/rewriter.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;
using ir::Value;

/// A sum across rows. It has the partials, and the temporary, of its index in the list of them.
struct CrossSum {
  NodeId id;
  int round;
  bool read_later = false;
};

bool crosses_rows(const ir::Program& program, const Node& node) {
  return node.form() == ir::Form::kReduction && node.axes != program.column_axes();
}

void check_supported(const ir::Program& program, const Node& node) {
  const ir::AxisSet rows = program.row_axes(), columns = program.column_axes();
  if (crosses_rows(program, node)) {
    const bool is_sum = node.opcode == Opcode::kSum || node.opcode == Opcode::kDot;
    if (!is_sum || node.axes != rows || node.varies != columns) {
      unsupported("a reduction that is neither along whole rows nor a sum for each column");
    }
  }
  if (node.opcode != Opcode::kLoad && node.opcode != Opcode::kStore) return;
  const ir::Operand& operand = program.operands[node.index];
  if ((operand.axes & columns) != 0 && operand.output && operand.dtype == DType::boolean)
    unsupported(formatted("'{}', which has a bool for each column", operand.name));
  if (operand.axes != 0 && operand.axes != rows && operand.axes != columns &&
      operand.axes != (rows | columns)) {
    unsupported(formatted("'{}', which is not per row, column or element", operand.name));
  }
}

/// Copies the part of a Program that one stage needs.
class Extractor : public Rewriter<Extractor> {
 public:
  Extractor(const ir::Program& program, std::span<const Source> given, std::vector<CrossSum>& sums,
            DType precision, int round, bool across_rows)
      : Rewriter(program, {{{"row", false}, {"col", true}}, {}, {}, program.flush_subnormals}),
        given_(given),
        sums_(sums),
        precision_(precision),
        round_(round),
        across_rows_(across_rows) {}

  using Rewriter::get;

  [[nodiscard]] Needs needs(NodeId id) const {
    return crosses_rows(old_, old_[id]) ? kNoNeeds : old_[id].args;
  }

  Value rewrite(NodeId id) {
    Node node = old_[id];
    if (crosses_rows(old_, node)) {
      const int index = ir::index_of(sums_, id, &CrossSum::id);
      if (across_rows_ && sums_[index].round == round_) {
        return ir::sum(builder_.load(declare_sums(Source::Kind::kPartials, index, false)));
      }
      sums_[index].read_later = true;
      return builder_.load(declare_sums(Source::Kind::kTemporary, index, false));
    }
    if (node.form() == ir::Form::kReduction) {
      if (across_rows_) unsupported("a result for each column that needs a reduction along rows");
      node.axes = ir::kPerColumn;
    }
    if (node.opcode == Opcode::kLoad || node.opcode == Opcode::kStore) {
      node.index = declare(given_[node.index], old_.operands[node.index]);
    }
    return copy(node);
  }

  void accumulate(int index) {
    const Node& sum = old_[sums_[index].id];
    const NodeId a = get(sum.args[0]).id;
    const NodeId b = builder_.id_of(sum.opcode == Opcode::kDot ? get(sum.args[1]) : 1);
    builder_.make({.opcode = Opcode::kAccumulate,
                   .args = {a, b, ir::kNoNode},
                   .index = declare_sums(Source::Kind::kPartials, index, true)});
  }

  void store_sum(int index) {
    const Value sum = get(sums_[index].id);
    builder_.store(declare_sums(Source::Kind::kTemporary, index, true), sum);
  }

  /// Adds the stage to `stages`, unless it has nothing to do.
  void finish(std::vector<Stage>& stages) {
    get_revisions();
    const NodeId limit = old_.find(Opcode::kLimit);
    if (limit != ir::kNoNode && !across_rows_ && !sources_.empty()) get(limit);
    if (sources_.size() > kMaxStageOperands) {
      unsupported(formatted("a stage of more than {} operands", kMaxStageOperands));
    }
    if (!sources_.empty())
      stages.emplace_back(SweepStage{builder_.release(), std::move(sources_), across_rows_});
  }

 private:
  int declare(Source source, ir::Operand operand) {
    const bool by_row = (operand.axes & old_.row_axes()) != 0;
    const bool by_column = (operand.axes & old_.column_axes()) != 0;
    operand.axes = ((across_rows_ ? by_column : by_row) ? ir::kPerRow : 0) |
                   ((across_rows_ ? by_row : by_column) ? ir::kPerColumn : 0);
    sources_.push_back(source);
    return builder_.declare(std::move(operand));
  }

  int declare_sums(Source::Kind kind, int index, bool output) {
    const bool partials = kind == Source::Kind::kPartials;
    const ir::AxisSet axes = old_.column_axes() | (partials && across_rows_ ? old_.row_axes() : 0);
    const std::string name = (partials ? "partials" : "sum") + std::to_string(index);
    return declare({kind, index}, {name, precision_, axes, output});
  }

  std::span<const Source> given_;  // Of the whole program's operands.
  std::vector<CrossSum>& sums_;
  std::vector<Source> sources_;
  DType precision_;
  int round_;
  bool across_rows_;
};

}  // namespace

void cut_at_column_sums(const ir::Program& program, std::span<const Source> sources, Plan& plan) {
  // The depth of a node counts the rounds of sums across rows that come before it.
  std::vector<int> depth(program.nodes.size());
  std::vector<CrossSum> sums;
  std::vector<NodeId> row_stores, column_stores;
  int last_round = 0;
  for (NodeId id = 0; id < program.size(); ++id) {
    const Node& node = program[id];
    check_supported(program, node);
    for (const NodeId argument : node.arguments()) depth[id] = std::max(depth[id], depth[argument]);
    if (crosses_rows(program, node)) {
      last_round = std::max(last_round, depth[id]);
      sums.push_back({id, depth[id]++});
    } else if (node.opcode == Opcode::kStore && node.varies == program.column_axes()) {
      column_stores.push_back(id);
    } else if (node.opcode == Opcode::kStore) {
      last_round = std::max(last_round, depth[id]);
      row_stores.push_back(id);
    }
  }

  // Back to front, because a stage stores only the sums that a later one reads.
  std::vector<Stage>& stages = plan.stages;
  const auto first = std::ssize(stages);
  const int count = static_cast<int>(sums.size());
  for (int round = last_round; round >= 0; --round) {
    if (!sums.empty() || !column_stores.empty()) {
      Extractor across(program, sources, sums, plan.precision, round, true);
      for (const NodeId id : column_stores) {
        if (std::max(depth[id] - 1, 0) == round) across.get(id);
      }
      for (int index = 0; index < count; ++index) {
        if (sums[index].round == round && sums[index].read_later) across.store_sum(index);
      }
      across.finish(stages);
    }
    Extractor along(program, sources, sums, plan.precision, round, false);
    if (round == last_round) {
      for (const NodeId id : row_stores) along.get(id);
    }
    for (int index = 0; index < count; ++index) {
      if (sums[index].round == round) along.accumulate(index);
    }
    along.finish(stages);
  }
  std::reverse(stages.begin() + first, stages.end());
  plan.partials = std::max(plan.partials, count);
  if (std::ranges::any_of(sums, &CrossSum::read_later))
    plan.temporaries = std::max(plan.temporaries, count);
}

}  // namespace rowjit::jit
