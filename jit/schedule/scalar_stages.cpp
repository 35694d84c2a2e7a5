// Reductions and guesses are stored as intermediates, as are the values that go from vector code to
// a scalar stage or back. The rest is computed again.
#include "jit/schedule/scalar_stages.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "ir/text.hpp"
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

/// Whether a node's result may not be an f32, though its arguments are.
bool rounds(const Node& node) {
  using enum Opcode;
  constexpr std::array kExact = {kNeg,     kAbs,      kLarger,   kSelect,
                                 kFastMax, kRoundF32, kRoundF16, kRoundBf16};
  return node.type() == ir::Type::kFloat && std::ranges::count(kExact, node.opcode) == 0 &&
         (node.form() == Form::kElementwise || node.form() == Form::kReduction);
}

struct Facts : Placement {
  int stage = -1;  // Among those of its level, the first that can have it.
};

/// A value that a later section loads.
struct Request {
  NodeId id;
  Intermediate form;
  int level;
};

/// What the sections share while they are made, from the last to the first.
struct Division {
  const ir::Program& program;
  const std::vector<bool>& fusible;
  DType precision;
  Habits habits;
  std::vector<Facts> facts;
  std::vector<Request> requests = {};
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

  [[nodiscard]] Needs needs(NodeId id) const {
    if (is_scalar() && is_swept(id)) return old_[id].args;
    return stored_form(id) || takes_position(old_[id].opcode) ? kNoNeeds : old_[id].args;
  }

  Value rewrite(NodeId id) {
    Node node = old_[id];
    const Facts& facts = division_.facts[id];
    if (const std::optional<Intermediate> form = stored_form(id)) {
      if (is_scalar() && is_swept(id)) return load_swept({id, *form, facts.level + 1});
      const Value value = load({id, *form, facts.level}, is_scalar() ? node.varies : whole(node));
      return node.type() == ir::Type::kBool ? value > 0 : value;
    }
    if (takes_position(node.opcode)) return builder_.make(node, {position(node)});
    if (node.opcode == Opcode::kWiden) return get(node.args[0]);
    if (names_operand(info(node.opcode).attribute)) {
      node.index = declare({Source::Kind::kOperand, node.index}, old_.operands[node.index]);
    }
    const bool in_f32 = is_scalar() && division_.precision == DType::f32 && !facts.wide &&
                        !facts.uniform && node.form() != Form::kEffect;
    return in_f32 ? copy_in_f32(node) : copy(node);
  }

  void store(int number) {
    const Request request = division_.requests[number];
    const Value value =
        !is_scalar() && is_swept(request.id) ? sweep_for(old_[request.id]) : get(request.id);
    builder_.store(declare_intermediate(number, request.form.axes, true),
                   old_[request.id].type() == ir::Type::kBool ? select(value, 1, 0) : value);
  }

  void finish(AxisSet kept, AxisSet reduced, std::vector<Section>& sections) {
    if (sources_.size() > kMaxStageOperands) {
      unsupported(formatted("a stage of more than {} operands", kMaxStageOperands));
    }
    if (sources_.empty()) return;
    if (is_scalar()) {
      sections.emplace_back(ScalarStage{builder_.release(), std::move(sources_), kept, reduced});
      return;
    }
    std::vector<bool> fusible(builder_.program().nodes.size());
    for (NodeId id = 0; id < old_.size(); ++id) {
      // A scalar stage fuses nothing, so vector code must not either where both compute a product.
      if (reached(id) && division_.fusible[id] && !division_.facts[id].in_scalar_stage)
        fusible[get(id).id] = true;
    }
    sections.emplace_back(
        VectorSection{builder_.release(), std::move(sources_), std::move(fusible)});
  }

 private:
  [[nodiscard]] bool is_scalar() const { return level_ % 2 == 0; }

  Value position(const Node& node) {
    const int level = even(division_.facts[node.args[0]].level);
    const AxisSet rows = old_.row_axes();
    return load({node.args[0], {DType::i32, rows}, level}, rows);
  }

  /// Whether it is a pick that later scalar stages take from the vector code after its own level.
  [[nodiscard]] bool is_swept(NodeId id) const {
    const Node& node = old_[id];
    return division_.habits.sweeps_pick && node.opcode == Opcode::kPick &&
           old_.operands[node.index].axes == old_.all_axes() &&
           is_float(old_.operands[node.index].dtype);
  }

  /// A pick, as a sum of one term. That is exact.
  Value sweep_for(const Node& pick) {
    const Value element =
        builder_.load(declare({Source::Kind::kOperand, pick.index}, old_.operands[pick.index]));
    return sum(select(at(position(pick)), element, -0.0), old_.column_axes());
  }

  /// Outside the row that sum is -0, and a pick is 0.
  Value load_swept(const Request& request) {
    const Value column = get(old_[request.id].args[0]);
    const Value outside = (column == -1) | (column >= builder_.count(old_.column_axes()));
    return select(outside, 0, load(request, request.form.axes));
  }

  /// The axes that vector code sees a value vary over.
  [[nodiscard]] AxisSet whole(const Node& node) const {
    return (node.varies & old_.row_axes()) == 0 ? node.varies : old_.row_axes();
  }

  /// The form in which an earlier section stores a node for this one, unless it is computed here.
  [[nodiscard]] std::optional<Intermediate> stored_form(NodeId id) const {
    const Node& node = old_[id];
    const Facts& facts = division_.facts[id];
    const bool is_past = facts.level < level_;
    if (facts.from_vectors && is_past && (is_scalar() || node.form() != Form::kElementwise))
      return Intermediate{division_.precision, old_.row_axes()};
    if (!facts.scalar) return std::nullopt;
    if (!is_scalar()) return Intermediate{division_.precision, whole(node)};
    if (is_past && is_swept(id)) return Intermediate{division_.precision, node.varies};
    // An element may have been replaced since it was picked.
    const bool is_kept =
        node.opcode == Opcode::kPick
            ? is_past && old_.operands[node.index].axes == old_.all_axes()
            : node.form() == Form::kReduction && (is_past || facts.stage != stage_);
    return is_kept ? std::optional(Intermediate{DType::f64, node.varies}) : std::nullopt;
  }

  /// As in vector code, its result is an f32, and so is an argument that depends on no tensor.
  Value copy_in_f32(Node node) {
    for (NodeId& argument : node.args) {
      if (argument == ir::kNoNode) break;
      const bool is_number =
          division_.facts[argument].uniform && old_[argument].type() == ir::Type::kFloat;
      argument = (is_number ? rounded(get(argument), DType::f32) : get(argument)).id;
    }
    const Value value = builder_.make(node);
    return rounds(node) ? rounded(value, DType::f32) : value;
  }

  Value load(const Request& request, AxisSet axes) {
    std::vector<Request>& requests = division_.requests;
    const auto found = std::ranges::find_if(requests, [&](const Request& other) {
      return other.id == request.id && other.form.dtype == request.form.dtype &&
             other.level == request.level;
    });
    const int number = static_cast<int>(found - requests.begin());
    if (found == requests.end()) requests.push_back(request);
    return builder_.load(declare_intermediate(number, axes, false));
  }

  int declare_intermediate(int number, AxisSet axes, bool output) {
    const DType dtype = division_.requests[number].form.dtype;
    return declare({Source::Kind::kIntermediate, number},
                   {formatted("intermediate{}", number), dtype, axes, output});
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
  Divider(const ir::Program& program, const std::vector<bool>& fusible,
          std::span<const Placement> placements, DType precision, Habits habits)
      : program_(program), division_{program, fusible, precision, habits, {}} {
    for (const Placement& placement : placements) division_.facts.push_back({placement});
  }

  std::vector<Section> run(std::vector<Intermediate>& intermediates) {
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
    std::ranges::reverse(sections_);
    for (const Request& request : division_.requests) intermediates.push_back(request.form);
    return std::move(sections_);
  }

 private:
  struct Axes {
    AxisSet kept, reduced;
  };

  Facts& facts(NodeId id) { return division_.facts[id]; }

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
      if (division_.requests[number].level == level) copier.store(number), has_work = true;
    }
    if (!has_work) return;
    copier.get_revisions();
    const NodeId limit = program_.find(Opcode::kLimit);
    if (limit != ir::kNoNode) copier.get(limit);
    copier.finish(0, 0, sections_);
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
      const Facts& value = facts(request.id);
      return stage_for(value.level == level ? value.stage : 0, request.form.axes, std::nullopt);
    };
    for (const Request& request : division_.requests) stage_of(request);
    for (int stage = static_cast<int>(stages_.size()) - 1; stage >= 0; --stage) {
      Copier copier(division_, level, stage);
      for (NodeId id = 0; id < program_.size(); ++id) {
        if (is_output(id, level) && facts(id).stage == stage) copier.get(id);
      }
      for (int number = 0; number < std::ssize(division_.requests); ++number) {
        if (stage_of(division_.requests[number]) == stage) copier.store(number);
      }
      copier.finish(stages_[stage].kept, stages_[stage].reduced, sections_);
    }
  }

  const ir::Program& program_;
  Division division_;
  std::vector<Axes> stages_;  // Of the current level.
  std::vector<Section> sections_;
};

}  // namespace

std::vector<Section> cut_at_scalar_stages(ir::Program program, std::vector<bool> fusible,
                                          std::span<const Placement> placements, Habits habits,
                                          Plan& plan) {
  if (!placements.empty())
    return Divider(program, fusible, placements, plan.precision, habits).run(plan.intermediates);
  std::vector<Source> sources(program.operands.size());
  for (int index = 0; index < std::ssize(sources); ++index)
    sources[index] = {Source::Kind::kOperand, index};
  std::vector<Section> whole;
  whole.emplace_back(VectorSection{std::move(program), std::move(sources), std::move(fusible)});
  return whole;
}

std::string print(const ScalarStage& stage) {
  std::string text;
  for (NodeId id = 0; id < stage.program.size(); ++id)
    text += "    " + ir::print(stage.program, id) + "\n";
  return "row values, in f64\n" + text;
}

}  // namespace rowjit::jit
