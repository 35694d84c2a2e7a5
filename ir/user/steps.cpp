// Each node gets the earliest level at which each space can have it. Then the steps are made from
// the last level to the first, and each asks earlier ones for what it cannot compute.
#include "ir/user/steps.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "base/elements.hpp"
#include "base/format.hpp"
#include "ir/user/positions.hpp"

namespace rowjit::ir {
namespace {

/// What a FormulaStep runs over. The first two have a row for each rank, and pick from the columns
/// or from the ranks. Within a level, the steps run in this order.
enum Space : std::uint8_t { kEachRank, kEachRankOfRanks, kRanks, kColumns, kSpaces };

/// How a temporary holds a node.
enum class Held : std::uint8_t {
  kFloat,
  kInteger,  ///< Rounded down, and -1 for NaN.
  kIntegerLessOne,
  kAnyFloat,  ///< It is ranked or picked from, and so an input may stand in whatever its dtype.
};

bool is_selection(const Node& node) {
  return node.type() == Type::kRanks || node.opcode == Opcode::kArgmax ||
         node.opcode == Opcode::kKthLargest || node.opcode == Opcode::kKthIndex;
}

/// Whether a SelectStep or a SpreadStep gives its value.
bool is_made_apart(const Node& node) {
  return node.form() == Form::kRanked && node.opcode != Opcode::kTake;
}

bool needs_steps(const Program& program) {
  return program.axes.size() > 2 || std::ranges::any_of(program.nodes, [&](const Node& node) {
           if (node.opcode != Opcode::kTake) return is_made_apart(node);
           // Only an input can be checked ahead of the rest.
           const Node& position = program[node.args[1]];
           return !loads_integers(program, position) || position.varies != kPerRow;
         });
}

constexpr Length kOne = {Length::Kind::kUniform, {.number = 1}};

Length length_along(AxisSet axes) {
  return {(axes & kPerRank) != 0 ? Length::Kind::kRanks : Length::Kind::kColumns};
}

/// A node that a step must store.
struct Request {
  NodeId id;
  Held held;
  AxisSet axes;

  friend auto operator<=>(const Request&, const Request&) = default;
};

struct Moment {
  int level;
  Space space;

  friend auto operator<=>(const Moment&, const Moment&) = default;
};

/// When and where each node is computed.
class Timetable {
 public:
  explicit Timetable(const Program& program)
      : program_(program), positions_(find_positions(program)) {
    for (NodeId id = 0; id < program.size(); ++id) add(id);
  }

  [[nodiscard]] bool is_position(NodeId id) const { return positions_[id]; }
  /// Such as the indices of top_k. Vector code has them only as floats.
  [[nodiscard]] bool is_position_of_rank(NodeId id) const {
    return positions_[id] && program_[id].varies == (kPerRow | kPerRank);
  }
  /// The one space that computes it, unless any can.
  [[nodiscard]] std::optional<Space> home(NodeId id) const { return facts_[id].home; }
  [[nodiscard]] int level(NodeId id, Space space) const { return facts_[id].levels[space]; }
  /// Of the step that makes a selection or a spread.
  [[nodiscard]] int level_apart(NodeId id) const { return facts_[id].apart; }

  /// How a step in `space` loads a node that it does not compute.
  [[nodiscard]] Request value_request(NodeId id, Space space) const {
    const bool exact = positions_[id] &&
                       (is_position_of_rank(id) ? space != kRanks : program_[id].varies == kPerRow);
    const AxisSet varies = program_[id].varies;
    return {id, exact ? Held::kInteger : Held::kFloat,
            static_cast<AxisSet>((varies & kPerRank) != 0 ? varies | kPerRow : varies)};
  }
  /// Whole rows of a node, to be ranked or picked from.
  [[nodiscard]] static Request row_request(NodeId id, AxisSet axis, Held held = Held::kAnyFloat) {
    return {id, held, static_cast<AxisSet>(kPerRow | axis)};
  }
  [[nodiscard]] Request position_request(NodeId id, Held held = Held::kInteger) const {
    return {id, held, static_cast<AxisSet>(kPerRow | program_[id].varies)};
  }
  /// For a pick that takes its first argument from memory.
  [[nodiscard]] std::optional<Request> source_request(const Node& pick) const {
    const NodeId x = pick.args[0];
    if (is_position_of_rank(x)) return row_request(x, pick.axes, Held::kInteger);
    if ((pick.varies & kPerRank) == 0) return std::nullopt;
    return row_request(x, pick.axes);
  }
  [[nodiscard]] Request ranked_request(const Node& selection) const {
    const NodeId x = selection.args[0];
    return row_request(
        x, selection.type() == Type::kRanks ? row_axis_of(program_[x]) : selection.axes);
  }
  /// The k of a selection, unless it is known before the call runs.
  [[nodiscard]] std::optional<Request> k_request(const Node& selection) const {
    if (selection.opcode == Opcode::kArgmax) return std::nullopt;
    const Opcode k = program_[selection.args[1]].opcode;
    if (k == Opcode::kConstant || k == Opcode::kScalar) return std::nullopt;
    return position_request(selection.args[1], Held::kIntegerLessOne);
  }

  /// Whether memory has it with no formula to store it.
  [[nodiscard]] bool is_in_memory(const Request& request) const {
    const Node& node = program_[request.id];
    if (request.axes != node.varies || request.held == Held::kIntegerLessOne) return false;
    if (request.held == Held::kInteger && !positions_[request.id]) return false;
    if (request.held == Held::kInteger && node.opcode == Opcode::kLoad) return true;
    return is_made_apart(node) && positions_[request.id] == (request.held == Held::kInteger);
  }

  /// The earliest step that can store it.
  [[nodiscard]] Moment maker(const Request& request) const {
    const NodeId id = request.id;
    const bool is_integer = request.held == Held::kInteger || request.held == Held::kIntegerLessOne;
    Space space = level(id, kRanks) < level(id, kColumns) ? kRanks : kColumns;
    if ((request.axes & kPerColumn) != 0) {
      space = kColumns;
    } else if ((request.axes & kPerRank) != 0) {
      space = is_integer || is_position_of_rank(id) ? kEachRank : kRanks;
      if (home(id) && *home(id) < kRanks) space = *home(id);
    }
    return {level(id, space), space};
  }

 private:
  struct Facts {
    std::optional<Space> home;
    std::array<int, kSpaces> levels = {};
    int apart = 0;
  };

  /// The first level that can load it.
  [[nodiscard]] int ready(const Request& request) const {
    return is_in_memory(request) ? level(request.id, kEachRank) : maker(request).level + 1;
  }

  [[nodiscard]] std::optional<Space> find_home(NodeId id) const {
    const Node& node = program_[id];
    const bool by_rank = (node.varies & kPerRank) != 0;
    if (node.opcode == Opcode::kLoad || is_made_apart(node)) return std::nullopt;
    if (node.opcode == Opcode::kCount && node.axes == kPerRank) return std::nullopt;
    if (node.form() == Form::kPart) return home(node.args[0]);
    if (node.opcode == Opcode::kTake && by_rank)
      return node.axes == kPerRank ? kEachRankOfRanks : kEachRank;
    const bool compares_positions =
        node.type() == Type::kBool &&
        std::ranges::any_of(node.arguments(), [&](NodeId i) { return is_position_of_rank(i); });
    if (is_position_of_rank(id) || compares_positions) return kEachRank;
    if (by_rank || node.axes == kPerRank) return kRanks;
    if ((node.varies & kPerColumn) != 0 || node.axes != 0) return kColumns;
    return std::nullopt;
  }

  [[nodiscard]] int find_level_apart(const Node& node) const {
    if (node.opcode == Opcode::kSpread) {
      return std::max(maker(row_request(node.args[0], kPerRank, Held::kFloat)).level,
                      maker(position_request(node.args[1])).level) +
             1;
    }
    if (!is_selection(node)) return level_apart(node.args[0]);
    const std::optional<Request> k = k_request(node);
    return std::max(ready(ranked_request(node)), k ? ready(*k) : 0);
  }

  [[nodiscard]] int after_arguments(const Node& node, Space space) const {
    if (node.opcode == Opcode::kTake) {
      const std::optional<Request> source = source_request(node);
      return std::max(source ? ready(*source) : level(node.args[0], space),
                      ready(position_request(node.args[1])));
    }
    int latest = 0;
    for (const NodeId argument : node.arguments())
      latest = std::max(latest, level(argument, space));
    return latest;
  }

  void add(NodeId id) {
    const Node& node = program_[id];
    Facts facts = {find_home(id)};
    if (is_made_apart(node)) facts.apart = find_level_apart(node);
    for (const Space space : {kEachRank, kEachRankOfRanks, kRanks, kColumns}) {
      int& level = facts.levels[space];
      if (facts.home) {
        level = after_arguments(node, *facts.home) + (space == *facts.home ? 0 : 1);
        continue;
      }
      level = is_made_apart(node) ? facts.apart + 1 : after_arguments(node, space);
      if (space == kRanks && is_position_of_rank(id)) ++level;
    }
    facts_.push_back(facts);
  }

  const Program& program_;
  std::vector<bool> positions_;
  std::vector<Facts> facts_;
};

/// Collects the Definition of one FormulaStep.
class StepBuilder {
 public:
  StepBuilder(const Definition& whole, Length length, bool row_for_each_rank)
      : builder({{{"row", false}, {"col", true}},
                 {},
                 whole.program.scalars,
                 whole.program.flush_subnormals}),
        whole_(whole),
        length_(length),
        row_for_each_rank_(row_for_each_rank) {}

  /// The step's axes for some of the whole formula's.
  [[nodiscard]] AxisSet own(AxisSet axes) const {
    if ((axes & kPerRank) == 0) return axes;
    return (axes & kPerRow) | (row_for_each_rank_ ? kPerRow : kPerColumn);
  }

  /// `operand` has the step's axes. Its name is changed if another has it.
  int declare(Place place, Operand operand) {
    const std::vector<Operand>& operands = builder.program().operands;
    for (int i = 0; i < std::ssize(operands); ++i) {
      if (places_.at(operands[i].name) == place && operands[i].axes == operand.axes) return i;
    }
    const auto is_taken = [&](const std::string& name) {
      return places_.contains(name) ||
             (place.kind != Place::Kind::kOperand &&
              (index_of(whole_.program.operands, name, &Operand::name) >= 0 ||
               index_of(whole_.program.scalars, name) >= 0));
    };
    const std::string stem = operand.name;
    for (int number = 2; is_taken(operand.name); ++number)
      operand.name = formatted("{}_{}", stem.substr(0, kMaxNameLength - 4), number);
    if (operands.size() == kMaxOperands) {
      refuse_program(whole_.name, formatted("a step of more than {} tensors", kMaxOperands),
                     ErrorCode::unsupported);
    }
    places_.emplace(operand.name, place);
    return builder.declare(std::move(operand));
  }

  FormulaStep release() {
    if (row_for_each_rank_ && builder.program().find(Opcode::kTake) == kNoNode) length_ = kOne;
    if (data_operand(builder.program()) < 0) declare({}, {"shape", DType::f32, kPerElement});
    const bool one_axis =
        whole_.one_axis && length_.kind == Length::Kind::kColumns && !row_for_each_rank_;
    FormulaStep step = {finish({whole_.name, one_axis, whole_.defaults, builder.release()}),
                        {},
                        length_,
                        row_for_each_rank_};
    for (const Operand& operand : step.definition.program.operands)
      step.places.push_back(places_.at(operand.name));
    return step;
  }

  Builder builder;

 private:
  const Definition& whole_;
  Length length_;
  bool row_for_each_rank_;
  std::map<std::string, Place> places_;
};

class Cutter {
 public:
  explicit Cutter(const Definition& whole)
      : whole_(whole), old_(whole.program), table_(old_), uses_(old_.nodes.size()) {
    for (const Node& node : old_.nodes) {
      if (node.axes == kPerRow) steps_.rows_are_apart = false;
      // An error names the row at fault, by its number among all.
      if (node.opcode == Opcode::kTake && !is_made_apart(old_[node.args[1]]))
        steps_.rows_are_apart = false;
      if (node.opcode == Opcode::kStore) continue;
      for (const NodeId argument : node.arguments()) ++uses_[argument];
    }
  }

  Steps run() {
    for (int level = schedule_outputs(); level >= 0; --level) {
      for (const Space space : {kColumns, kRanks, kEachRankOfRanks, kEachRank})
        add_formula({level, space});
      for (const auto& [key, made] : apart_) {
        if (table_.level_apart(made.id) == level) add_apart(made);
      }
    }
    std::ranges::reverse(steps_.list);
    return std::move(steps_);
  }

 private:
  /// The temporaries that a selection or a spread fills.
  struct Apart {
    NodeId id;
    int values, indices;
  };
  struct Store {
    Request request;
    Place place;
  };

  /// Gives the last level.
  int schedule_outputs() {
    std::vector<std::pair<Moment, Store>> outputs;
    int last = 0;
    for (const Node& node : old_.nodes) {
      if (node.opcode != Opcode::kStore) continue;
      const NodeId value = node.args[0];
      const bool exact = table_.is_position(value) && is_integer(old_.operands[node.index].dtype);
      const Request request = {value, exact ? Held::kInteger : Held::kFloat, node.varies};
      outputs.push_back({table_.maker(request), {request, {Place::Kind::kOperand, node.index}}});
      last = std::max(last, outputs.back().first.level);
      if ((node.varies & kPerRow) == 0) steps_.rows_are_apart = false;
    }
    for (auto& [moment, store] : outputs) {
      if (moment.space == kColumns && store.request.axes != kPerRow) moment.level = last;
      stores_[moment].push_back(store);
    }
    return last;
  }

  int add_temporary(const Temporary& temporary) {
    if (steps_.temporaries.size() == kMaxTemporaries) {
      refuse_program(whole_.name,
                     formatted("more than {} values that pass between steps", kMaxTemporaries),
                     ErrorCode::unsupported);
    }
    steps_.temporaries.push_back(temporary);
    return static_cast<int>(steps_.temporaries.size()) - 1;
  }

  static Temporary temporary_for(const Request& request) {
    const bool is_float = request.held == Held::kFloat || request.held == Held::kAnyFloat;
    const bool along = (request.axes & ~kPerRow) != 0;
    return {.dtype = is_float ? DType::f32 : DType::i64,
            .axes = static_cast<AxisSet>((request.axes & kPerRow) | (along ? kPerColumn : 0)),
            .length = length_along(request.axes),
            .any_float = request.held == Held::kAnyFloat};
  }

  /// A temporary that an earlier formula stores.
  int ask_formula(const Request& request) {
    if (const auto found = asked_.find(request); found != asked_.end()) return found->second;
    Temporary temporary = temporary_for(request);
    const Node& node = old_[request.id];
    if (node.opcode == Opcode::kLoad && request.held != Held::kIntegerLessOne &&
        !old_.flush_subnormals) {
      temporary.operand = node.index;
    }
    const int number = asked_[request] = add_temporary(temporary);
    stores_[table_.maker(request)].push_back({request, {Place::Kind::kTemporary, number}});
    return number;
  }

  Place ask(const Request& request) {
    const Node& node = old_[request.id];
    if (!table_.is_in_memory(request)) return {Place::Kind::kTemporary, ask_formula(request)};
    if (node.opcode == Opcode::kLoad) return {Place::Kind::kOperand, node.index};
    const Apart made = ask_apart(request.id);
    const int number = table_.is_position(request.id) ? made.indices : made.values;
    Temporary& temporary = steps_.temporaries[number];
    const bool is_last = node.varies == kPerRow && temporary.axes != kPerRow;
    const bool is_whole = !is_last || node.opcode == Opcode::kArgmax;
    for (const Node& store : old_.nodes) {
      if (store.opcode == Opcode::kStore && store.args[0] == request.id && is_whole &&
          store.varies == node.varies && store.varies != kPerElement) {
        temporary.operand = store.index;
      }
    }
    return {is_last ? Place::Kind::kLast : Place::Kind::kTemporary, number};
  }

  Apart ask_apart(NodeId id) {
    if (old_[id].axes == 0) id = old_[id].args[0];
    const Node& node = old_[id];
    // The value and the position of the same element come from one step.
    const Opcode kind = node.opcode == Opcode::kKthIndex ? Opcode::kKthLargest : node.opcode;
    const auto key = std::tuple(kind, node.args, node.axes);
    if (const auto found = apart_.find(key); found != apart_.end()) return found->second;
    if (kind == Opcode::kSpread) {
      const int result = add_temporary(temporary_for({id, Held::kFloat, node.varies}));
      return apart_[key] = {id, result, -1};
    }
    const Temporary values = table_.k_request(node)
                                 ? Temporary{DType::f32, kPerRow}
                                 : Temporary{DType::f32, kPerElement, length_of(node)};
    return apart_[key] = {id, add_temporary(values),
                          add_temporary({DType::i64, values.axes, values.length})};
  }

  [[nodiscard]] Length length_of(const Node& selection) const {
    if (selection.type() == Type::kRanks) return {Length::Kind::kRanks};
    return {.kind = Length::Kind::kUniform,
            .k = selection.opcode == Opcode::kArgmax ? Node{.number = 1} : old_[selection.args[1]],
            .within = length_along(selection.axes).kind};
  }

  void add_apart(const Apart& made) {
    const Node& node = old_[made.id];
    if (node.opcode == Opcode::kSpread) {
      const int values = ask_formula(Timetable::row_request(node.args[0], kPerRank, Held::kFloat));
      const Request request = table_.position_request(node.args[1]);
      const bool selected = table_.is_in_memory(request) && is_made_apart(old_[request.id]);
      steps_.list.emplace_back(
          SpreadStep{values, selected ? ask(request).index : ask_formula(request), made.values});
      return;
    }
    SelectStep select = {ask(table_.ranked_request(node)).index, made.values, made.indices};
    if (const std::optional<Request> k = table_.k_request(node)) {
      const Length length = {.kind = Length::Kind::kLongest,
                             .positions = ask_formula(*k),
                             .within = length_along(node.axes).kind};
      select.values = add_temporary({DType::f32, kPerElement, length});
      select.indices = add_temporary({DType::i64, kPerElement, length});
      add_pick_of_kth(select, length, made);
    }
    steps_.list.emplace_back(select);
  }

  /// Where each row has its own k, as many are selected as any row needs.
  void add_pick_of_kth(const SelectStep& select, const Length& length, const Apart& made) {
    StepBuilder step(whole_, length, false);
    const auto declare = [&](int number, std::string name, bool output = false) {
      const Temporary& temporary = steps_.temporaries[number];
      return step.declare({Place::Kind::kTemporary, number},
                          {std::move(name), temporary.dtype, temporary.axes, output});
    };
    const Value position = step.builder.load(declare(length.positions, "k_less_1"));
    for (const auto& [all, one] :
         {std::pair(select.values, made.values), {select.indices, made.indices}}) {
      const Value row = step.builder.load(declare(all, "largest"));
      step.builder.store(declare(one, "kth", true), apply(Opcode::kTake, {row, position}));
    }
    steps_.list.emplace_back(step.release());
  }

  /// How the step at `now` loads a node, unless it computes that.
  [[nodiscard]] std::optional<Request> loaded_as(NodeId id, Moment now) const {
    const Node& node = old_[id];
    if (now.space == kRanks && table_.is_position_of_rank(id))
      return table_.value_request(id, kRanks);
    if (is_made_apart(node) || table_.home(id).value_or(now.space) != now.space)
      return table_.value_request(id, now.space);
    if (node.opcode == Opcode::kLoad) return std::nullopt;
    // What was stored to be ranked is not computed again.
    for (const Node& user : old_.nodes) {
      if (!is_selection(user) || user.args[0] != id) continue;
      const Request request = table_.ranked_request(user);
      if (request.axes == node.varies && !table_.is_position(id) &&
          table_.maker(request).level < now.level) {
        return request;
      }
    }
    return std::nullopt;
  }

  /// With `as_rows`, the last of its axes is that of the step's columns.
  Value load(StepBuilder& step, const Request& request, std::string name, bool as_rows = false) {
    const Place place = ask(request);
    Operand operand = {std::move(name), temporary_for(request).dtype};
    if (place.kind == Place::Kind::kOperand) operand = old_.operands[place.index];
    operand.axes = as_rows ? kPerElement : step.own(request.axes);
    const Value value = step.builder.load(step.declare(place, std::move(operand)));
    return old_[request.id].type() == Type::kBool ? value > 0 : value;
  }

  Value compute(StepBuilder& step, NodeId id, const std::vector<Value>& values) {
    Node node = old_[id];
    if (node.opcode == Opcode::kTake) {
      const std::optional<Request> source = table_.source_request(node);
      const Value x = source ? load(step, *source, "source", true) : values[node.args[0]];
      return apply(Opcode::kTake,
                   {x, load(step, table_.position_request(node.args[1]), "position")});
    }
    if (node.opcode == Opcode::kCount && node.axes == kPerRank)
      return step.builder.make(whole_.ranks.value_or(node));
    if (node.opcode == Opcode::kLoad) node.index = declare_operand(step, node.index);
    // A product with two uses is never fused into a sum, and must not be in a step that has one.
    if (node.opcode == Opcode::kMul && node.varies != 0 && uses_[id] > 1)
      return fma(values[node.args[0]], values[node.args[1]], -0.0);
    node.axes = step.own(node.axes);
    return copy_node(step.builder, node, values);
  }

  int declare_operand(StepBuilder& step, int index) const {
    Operand operand = old_.operands[index];
    operand.axes = step.own(operand.axes);
    return step.declare({Place::Kind::kOperand, index}, std::move(operand));
  }

  void store(StepBuilder& step, const Store& store, Value value) const {
    const auto& [request, place] = store;
    if (place.kind == Place::Kind::kOperand) {
      // A gradient takes its shape from its input, which may be broadcast.
      const std::string& name = old_.operands[place.index].name;
      const int input = index_of(old_.operands, name.substr(1), &Operand::name);
      if (name[0] == 'd' && input >= 0 && request.axes == kPerElement &&
          !old_.operands[input].output && old_.operands[input].axes == kPerElement) {
        declare_operand(step, input);
      }
      return step.builder.store(declare_operand(step, place.index), value);
    }
    const DType dtype = steps_.temporaries[place.index].dtype;
    if (old_[request.id].type() == Type::kBool) value = select(value, 1, 0);
    // A mere copy keeps a subnormal number, and a selection would rank it above 0.
    if (old_.flush_subnormals && request.held == Held::kAnyFloat)
      value = select(value == 0, value * 0, value);
    if (dtype == DType::i64 && !table_.is_position(request.id))
      value = select(value == value, apply(Opcode::kFloor, {value}), -1);
    if (request.held == Held::kIntegerLessOne) value = value - 1;
    step.builder.store(step.declare(place, {"result", dtype, step.own(request.axes), true}), value);
  }

  void add_formula(Moment now) {
    const std::vector<Store> stores = stores_[now];
    if (stores.empty()) return;
    std::vector<bool> needed(old_.nodes.size());
    for (const Store& one : stores) needed[one.request.id] = true;
    for (NodeId id = old_.size() - 1; id >= 0; --id) {
      const Node& node = old_[id];
      if (!needed[id] || loaded_as(id, now)) continue;
      const bool picks = node.opcode == Opcode::kTake;
      if (picks && table_.source_request(node)) continue;
      for (const NodeId argument : node.arguments().first(picks ? 1 : node.arguments().size()))
        needed[argument] = true;
    }
    const bool along_ranks = now.space == kRanks || now.space == kEachRankOfRanks;
    StepBuilder step(whole_, length_along(along_ranks ? kPerRank : kPerColumn), now.space < kRanks);
    if (now.space == kColumns) declare_operand(step, data_operand(old_));
    std::vector<Value> values(old_.nodes.size(), 0);
    for (NodeId id = 0; id < old_.size(); ++id) {
      if (!needed[id]) continue;
      const std::optional<Request> request = loaded_as(id, now);
      values[id] = request ? load(step, *request, "value") : compute(step, id, values);
    }
    for (const Store& one : stores) store(step, one, values[one.request.id]);
    steps_.list.emplace_back(step.release());
  }

  const Definition& whole_;
  const Program& old_;
  Timetable table_;
  std::vector<int> uses_;
  Steps steps_;  // From the last to the first.
  std::map<Moment, std::vector<Store>> stores_;
  std::map<Request, int> asked_;
  std::map<std::tuple<Opcode, std::array<NodeId, 3>, AxisSet>, Apart> apart_;
};

}  // namespace

Steps cut_into_steps(const Definition& definition) {
  return needs_steps(definition.program) ? Cutter(definition).run() : Steps();
}

}  // namespace rowjit::ir
