// Each node has a level. Scalar stages run at the even ones, and vector code at the odd ones. Only
// reductions, guesses and what vector code needs are handed on; the rest is computed again.
#include "jit/schedule/pieces.hpp"

#include <algorithm>

#include "ir/format.hpp"
#include "ir/storage.hpp"
#include "jit/schedule/rewriter.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit {
namespace {

using ir::AxisSet;
using ir::Form;
using ir::Node;
using ir::NodeId;
using ir::Opcode;
using ir::Value;

int even(int level) { return (level + 1) & ~1; }

bool takes_position(Opcode opcode) {
  return opcode == Opcode::kBefore || opcode == Opcode::kAt || opcode == Opcode::kLimit;
}

/// Whether a node is for a scalar stage, whatever its arguments.
bool needs_scalar_stage(const ir::Program& program, const Node& node) {
  const AxisSet rows = program.row_axes(), columns = program.column_axes();
  switch (node.opcode) {
    case Opcode::kLoad:
    case Opcode::kStore:
      return (node.varies & columns) == 0 &&
             (node.varies != rows || !ir::is_float(program.operands[node.index].dtype));
    case Opcode::kCount:
      return node.axes != rows && node.axes != columns;
    case Opcode::kSum:
    case Opcode::kFastMax:
      return (node.varies & columns) == 0 && (node.axes != columns || node.varies == 0);
    default:
      return node.opcode == Opcode::kIndex || node.opcode == Opcode::kPick ||
             node.opcode == Opcode::kExpect;
  }
}

struct Facts {
  int level = 0;
  bool scalar = false;
  bool needs_column_sums = false;  // Those stay within a piece.
  bool after_columns = false;      // It follows a scalar stage's reduction along the columns.
  int stage = -1;                  // Among those of its level, the first that can have it.
};

/// A value that a later piece loads.
struct Request {
  NodeId id;
  Handed form;
  int level;
};

/// What the pieces share while they are made, from the last to the first.
struct Division {
  const ir::Program& program;
  std::vector<Facts> facts;
  std::vector<Request> requests = {};

  [[nodiscard]] bool is_measured(NodeId id) const {
    const Node& node = program[id];
    return (node.form() == Form::kReduction || node.form() == Form::kGuess) && !facts[id].scalar &&
           (node.varies & program.column_axes()) == 0;
  }
};

class Copier : public Rewriter<Copier> {
 public:
  Copier(Division& division, int level, int stage)
      : Rewriter(division.program, {division.program.axes,
                                    {},
                                    division.program.scalars,
                                    division.program.flush_subnormals}),
        division_(division),
        level_(level),
        stage_(stage) {}

  using Rewriter::get;
  using Rewriter::get_revisions;

  Value rewrite(NodeId id) {
    Node node = old_[id];
    const Facts& facts = division_.facts[id];
    const AxisSet rows = old_.row_axes(), whole = (node.varies & rows) == 0 ? node.varies : rows;
    if (division_.is_measured(id) && facts.level < level_) {
      return load({id, {DType::f32, rows}, facts.level}, is_scalar() ? node.varies : whole);
    }
    if (!is_scalar() && facts.scalar) {
      const Value value = load({id, {DType::f32, whole}, facts.level}, whole);
      return node.type() == ir::Type::kBool ? value > 0 : value;
    }
    if (takes_position(node.opcode)) {
      const int level = even(division_.facts[node.args[0]].level);
      return builder_.make(node, {load({node.args[0], {DType::i32, rows}, level}, rows)});
    }
    // An element may have been replaced since.
    const bool is_past =
        node.opcode == Opcode::kPick
            ? facts.level < level_ && old_.operands[node.index].axes == old_.all_axes()
            : node.form() == Form::kReduction && (facts.level < level_ || facts.stage != stage_);
    if (facts.scalar && is_past)
      return load({id, {DType::f64, node.varies}, facts.level}, node.varies);
    if (names_operand(info(node.opcode).attribute)) {
      node.index = declare({Source::Kind::kOperand, node.index}, old_.operands[node.index]);
    }
    return copy(node);
  }

  void hand_on(int number) {
    const Request request = division_.requests[number];
    const Value value = get(request.id);
    builder_.store(declare_handed(number, request.form.axes, true),
                   old_[request.id].type() == ir::Type::kBool ? select(value, 1, 0) : value);
  }

  void finish(AxisSet kept, AxisSet reduced, std::vector<Piece>& pieces) {
    if (sources_.size() > kMaxStageOperands) {
      unsupported(formatted("a stage of more than {} operands", kMaxStageOperands));
    }
    if (!sources_.empty())
      pieces.push_back({{builder_.release(), kept, reduced}, is_scalar(), std::move(sources_)});
  }

 private:
  [[nodiscard]] bool is_scalar() const { return level_ % 2 == 0; }

  Value load(const Request& request, AxisSet axes) {
    std::vector<Request>& requests = division_.requests;
    const auto found = std::ranges::find_if(requests, [&](const Request& other) {
      return other.id == request.id && other.form.dtype == request.form.dtype;
    });
    const int number = static_cast<int>(found - requests.begin());
    if (found == requests.end()) requests.push_back(request);
    return builder_.load(declare_handed(number, axes, false));
  }

  int declare_handed(int number, AxisSet axes, bool output) {
    const DType dtype = division_.requests[number].form.dtype;
    return declare({Source::Kind::kHanded, number},
                   {formatted("handed{}", number), dtype, axes, output});
  }

  int declare(Source source, ir::Operand operand) {
    for (int i = 0; i < std::ssize(sources_); ++i) {
      if (sources_[i].kind == source.kind && sources_[i].index == source.index) return i;
    }
    sources_.push_back(source);
    return builder_.declare(std::move(operand));
  }

  Division& division_;
  std::vector<Source> sources_;
  int level_, stage_;
};

class Divider {
 public:
  explicit Divider(const ir::Program& program)
      : program_(program), division_{program, std::vector<Facts>(program.nodes.size())} {}

  std::vector<Piece> run(std::vector<Handed>& handed) {
    while (find_levels()) {
    }
    int last = 1;
    for (NodeId id = 0; id < program_.size(); ++id) {
      const Opcode opcode = program_[id].opcode;
      if (opcode == Opcode::kExpect && facts(id).level > 0)
        unsupported("a condition that needs a reduction along the rows");
      if (opcode == Opcode::kStore || opcode == Opcode::kPick)
        last = std::max(last, opcode == Opcode::kStore && facts(id).scalar ? facts(id).level - 1
                                                                           : facts(id).level | 1);
    }
    for (NodeId id = 0; id < program_.size(); ++id) {
      if (program_[id].opcode == Opcode::kStore)
        facts(id).level = last + (facts(id).scalar ? 1 : 0);
    }
    for (int level = last + 1; level >= 0; --level)
      level % 2 == 0 ? add_scalar(level) : add_vector(level);
    std::ranges::reverse(pieces_);
    for (const Request& request : division_.requests) handed.push_back(request.form);
    return std::move(pieces_);
  }

 private:
  struct Axes {
    AxisSet kept, reduced;
  };

  Facts& facts(NodeId id) { return division_.facts[id]; }

  /// Gives whether it must be run again, because a guess has moved to the level of its test.
  bool find_levels() {
    bool moved = false;
    for (NodeId id = 0; id < program_.size(); ++id) {
      const Node& node = program_[id];
      Facts& own = facts(id);
      const bool along_row = (node.varies & program_.column_axes()) != 0;
      bool follows_scalar = false, on_column_sums = false, after_columns = false;
      for (const NodeId argument : node.arguments()) {
        own.level = std::max(own.level, facts(argument).level);
        follows_scalar = follows_scalar || facts(argument).scalar;
        on_column_sums = on_column_sums || facts(argument).needs_column_sums;
        after_columns = after_columns || facts(argument).after_columns;
      }
      const bool measures = node.form() == Form::kReduction || node.form() == Form::kGuess;
      own.needs_column_sums = along_row && (on_column_sums || measures);
      own.scalar = needs_scalar_stage(program_, node) && !on_column_sums;
      if (own.scalar || takes_position(node.opcode)) {
        own.level = even(own.level);
      } else if (measures) {
        own.level |= 1;
      } else if (node.opcode == Opcode::kRevise) {
        own.level |= 1;
        moved = std::exchange(facts(node.args[0]).level, own.level) != own.level || moved;
      } else {
        // In f32, a value for each column might not equal the maximum that was found among them.
        const bool with_its_reduction = after_columns && !on_column_sums &&
                                        node.varies == program_.column_axes() &&
                                        node.form() == Form::kElementwise;
        own.scalar = follows_scalar && (!along_row || with_its_reduction) && own.level % 2 == 0;
      }
      const bool along_columns = node.form() == Form::kReduction && !along_row &&
                                 (node.axes & program_.column_axes()) != 0;
      own.after_columns = own.scalar && (after_columns || along_columns);
    }
    return moved;
  }

  [[nodiscard]] bool is_output(NodeId id, int level) {
    const Opcode opcode = program_[id].opcode;
    return (opcode == Opcode::kStore || opcode == Opcode::kExpect) && facts(id).level == level;
  }

  void add_vector(int level) {
    Copier copier(division_, level, -1);
    bool has_work = false;
    for (NodeId id = 0; id < program_.size(); ++id) {
      if (is_output(id, level)) copier.get(id), has_work = true;
    }
    for (int number = 0; number < std::ssize(division_.requests); ++number) {
      if (division_.requests[number].level == level) copier.hand_on(number), has_work = true;
    }
    if (!has_work) return;
    copier.get_revisions();
    const NodeId limit = program_.find(Opcode::kLimit);
    if (limit != ir::kNoNode) copier.get(limit);
    copier.finish(0, 0, pieces_);
  }

  /// The first stage from `first` on with these axes, which is added if there is none.
  int stage_for(int first, AxisSet kept, std::optional<AxisSet> reduced) {
    for (int stage = std::max(first, 0); stage < std::ssize(stages_); ++stage) {
      if (stages_[stage].kept == kept &&
          stages_[stage].reduced == reduced.value_or(stages_[stage].reduced))
        return stage;
    }
    stages_.push_back({kept, reduced.value_or(0)});
    return static_cast<int>(stages_.size()) - 1;
  }

  void place_scalar_nodes(int level) {
    std::vector<bool> live(program_.nodes.size());
    for (const Request& request : division_.requests)
      live[request.id] = live[request.id] || request.level == level;
    for (NodeId id = program_.size() - 1; id >= 0; --id) {
      if (facts(id).level != level || !(live[id] || is_output(id, level))) continue;
      live[id] = true;
      for (const NodeId argument : program_[id].arguments()) live[argument] = true;
    }
    stages_.clear();
    for (const bool outputs : {false, true}) {
      for (NodeId id = 0; id < program_.size(); ++id) {
        const Node& node = program_[id];
        if (!live[id] || facts(id).level != level || is_output(id, level) != outputs) continue;
        int& stage = facts(id).stage;
        for (const NodeId argument : node.arguments()) {
          if (facts(argument).level == level) stage = std::max(stage, facts(argument).stage);
        }
        if (node.form() == Form::kReduction) stage = stage_for(stage + 1, node.varies, node.axes);
        if (node.opcode == Opcode::kStore) stage = stage_for(stage, node.varies, std::nullopt);
        if (node.opcode != Opcode::kExpect) continue;
        if (stage >= 0) unsupported("a condition that needs a reduction");
        stage = stage_for(0, node.varies, 0);
      }
    }
  }

  void add_scalar(int level) {
    place_scalar_nodes(level);
    const auto stage_of = [&](const Request& request) {
      if (request.level != level) return -1;
      const Facts& own = facts(request.id);
      return stage_for(own.level == level ? own.stage : 0, request.form.axes, std::nullopt);
    };
    for (const Request& request : division_.requests) stage_of(request);
    for (int stage = static_cast<int>(stages_.size()) - 1; stage >= 0; --stage) {
      Copier copier(division_, level, stage);
      for (NodeId id = 0; id < program_.size(); ++id) {
        if (is_output(id, level) && facts(id).stage == stage) copier.get(id);
      }
      for (int number = 0; number < std::ssize(division_.requests); ++number) {
        if (stage_of(division_.requests[number]) == stage) copier.hand_on(number);
      }
      copier.finish(stages_[stage].kept, stages_[stage].reduced, pieces_);
    }
  }

  const ir::Program& program_;
  Division division_;
  std::vector<Axes> stages_;  // Of the level in hand.
  std::vector<Piece> pieces_;
};

}  // namespace

std::vector<Piece> cut_into_pieces(const ir::Program& program, std::vector<Handed>& handed) {
  const auto is_unusual = [&](const Node& node) {
    return needs_scalar_stage(program, node) || takes_position(node.opcode);
  };
  if (std::ranges::none_of(program.nodes, is_unusual)) return {};
  return Divider(program).run(handed);
}

}  // namespace rowjit::jit
