#include "jit/schedule/sweeps.hpp"

#include <algorithm>
#include <utility>

#include "base/format.hpp"
#include "ir/depth_first.hpp"
#include "ir/text.hpp"

namespace rowjit::jit {
namespace {

using ir::Form;
using ir::Node;
using ir::NodeId;
using ir::Opcode;

// A value this dear is kept between sweeps, and an opcode this dear makes its sweep deep.
constexpr int kWorthKeeping = 10;
// So does a chain of this many cheap ones, such as a polynomial.
constexpr int kDeepChain = 12;
constexpr int kConversionCost = 7;

int cost_of(Opcode opcode) {
  switch (opcode) {
    case Opcode::kExp:
    case Opcode::kExpNonPositive:
    case Opcode::kLog:
    case Opcode::kDiv:
    case Opcode::kChainDiv:
    case Opcode::kSqrt:
      return kWorthKeeping;
    case Opcode::kRoundF16:
    case Opcode::kRoundBf16:
      return kConversionCost;
    case Opcode::kChainMul:
      return 4;
    default:
      return 1;
  }
}

class Cutter {
 public:
  Cutter(const ir::Program& program, Keeping keeping)
      : program_(program), facts_(program.nodes.size()), keeping_(keeping) {}

  Schedule cut() {
    place_reductions();
    place_row_values();
    place_effects();
    for (int sweep = 0; sweep < std::ssize(schedule_.sweeps); ++sweep) fill(sweep);
    find_carried();
    if (const NodeId limit = program_.find(Opcode::kLimit); limit != ir::kNoNode)
      schedule_.limit = program_[limit].args[0];
    for (Sweep& sweep : schedule_.sweeps) find_steady(sweep);
    return std::move(schedule_);
  }

 private:
  struct Facts {
    int ready = kPrologue;     // The sweep after which the value can be had.
    int last_use = kPrologue;  // Of a row value.
    int first_computed = -1;   // Of a value that varies along the row.
    int visited = -1;          // By this sweep.
    int cost = 0;
    int chain = 0;  // The most nodes in a row that the latest sweep computes up to it.
  };

  [[nodiscard]] bool along_row(NodeId id) const {
    return (program_[id].varies & ir::kPerColumn) != 0;
  }

  [[nodiscard]] int ready_after_arguments(const Node& node) const {
    int ready = kPrologue;
    for (const NodeId argument : node.arguments()) ready = std::max(ready, facts_[argument].ready);
    return ready;
  }

  // Head sweeps and whole ones take turns, and those that get no reduction are dropped.
  void place_reductions() {
    std::vector<int> numbers;
    for (NodeId id = 0; id < program_.size(); ++id) {
      const Node& node = program_[id];
      int& turn = facts_[id].ready = ready_after_arguments(node);
      if (node.form() != Form::kReduction) continue;
      const int parity = node.opcode == Opcode::kHeadMean ? 0 : 1;
      turn += (turn + 1) % 2 == parity ? 1 : 2;
      numbers.resize(std::max<std::size_t>(numbers.size(), turn + 1), -1);
      numbers[turn] = 0;
    }
    schedule_.sweeps.reserve(numbers.size() + 1);
    for (std::size_t turn = 0; turn < numbers.size(); ++turn) {
      if (numbers[turn] < 0) continue;
      numbers[turn] = static_cast<int>(schedule_.sweeps.size());
      schedule_.sweeps.emplace_back().head = turn % 2 == 0;
    }
    for (NodeId id = 0; id < program_.size(); ++id) {
      if (program_[id].form() != Form::kReduction) continue;
      facts_[id].ready = numbers[facts_[id].ready];
      schedule_.sweeps[facts_[id].ready].reductions.push_back(id);
    }
  }

  // A guess is final only after the sweep that puts it to the test.
  void place_row_values() {
    const auto propagate = [&] {
      for (NodeId id = 0; id < program_.size(); ++id) {
        const Node& node = program_[id];
        if (node.form() == Form::kReduction || node.form() == Form::kGuess) continue;
        facts_[id].ready = ready_after_arguments(node);
      }
    };
    for (NodeId id = 0; id < program_.size(); ++id) {
      if (program_[id].form() == Form::kGuess) facts_[id].ready = kPrologue;
    }
    propagate();
    for (NodeId id = 0; id < program_.size(); ++id) {
      if (program_[id].opcode != Opcode::kRevise) continue;
      facts_[program_[id].args[0]].ready = facts_[id].ready;
      schedule_.sweeps[facts_[id].ready].after.revisions.push_back(id);
    }
    propagate();
  }

  void place_effects() {
    std::vector<Sweep>& sweeps = schedule_.sweeps;
    std::vector<NodeId> stores;
    int ready = kPrologue;
    for (NodeId id = 0; id < program_.size(); ++id) {
      const Opcode opcode = program_[id].opcode;
      if (opcode != Opcode::kStore && opcode != Opcode::kAccumulate) continue;
      const int after = facts_[id].ready;
      if (opcode == Opcode::kStore && !along_row(id)) {
        (after == kPrologue ? schedule_.prologue : sweeps[after].after).stores.push_back(id);
        continue;
      }
      (opcode == Opcode::kStore ? stores : accumulations_).push_back(id);
      ready = std::max(ready, after);
    }
    if (stores.empty() && accumulations_.empty() && !sweeps.empty()) return;
    // A sweep that may be redone must change nothing.
    const bool redone =
        std::ranges::any_of(sweeps.begin() + ready + 1, sweeps.end(),
                            [](const Sweep& sweep) { return !sweep.after.revisions.empty(); });
    if (ready + 1 == std::ssize(sweeps) || redone) sweeps.emplace_back();
    sweeps.back().stores = std::move(stores);
  }

  void fill(int number) {
    Sweep& sweep = schedule_.sweeps[number];
    sweep.nodes.reserve(32);
    const auto add_root = [&](NodeId id) {
      for (const NodeId argument : program_[id].arguments()) visit(argument, number);
      if (program_[id].opcode != Opcode::kStore) sweep.nodes.push_back(id);
      ++sweep.cost;
    };
    for (const NodeId id : sweep.reductions) add_root(id);
    if (number + 1 == std::ssize(schedule_.sweeps)) {
      for (const NodeId id : accumulations_) add_root(id);
    }
    for (const NodeId id : sweep.stores) add_root(id);
  }

  void visit(NodeId root, int number) {
    depth_first(
        program_, root, [&](NodeId id) { return must_compute(id, number); },
        [&](NodeId id) { add_computed(id, number); });
  }

  /// If not, the sweep has the value already, or now takes it from the row or from scratch.
  bool must_compute(NodeId id, int number) {
    Facts& facts = facts_[id];
    Sweep& sweep = schedule_.sweeps[number];
    if (std::exchange(facts.visited, number) == number) return false;
    if (!along_row(id)) {
      facts.last_use = number;
      sweep.row_inputs.push_back(id);
      return false;
    }
    if (sweep.head || !recall(id, number)) return true;
    sweep.recalls.push_back(id);
    sweep.nodes.push_back(id);
    ++sweep.cost;
    return false;
  }

  void add_computed(NodeId id, int number) {
    Facts& facts = facts_[id];
    Sweep& sweep = schedule_.sweeps[number];
    const Node& node = program_[id];
    const bool dear = node.opcode == Opcode::kLoad && node.varies == ir::kPerElement &&
                      (keeping_.loads_are_dear ||
                       (keeping_.widening_is_dear && is_half(program_.operands[node.index])));
    int cost = dear ? kWorthKeeping : cost_of(node.opcode);
    if (node.opcode == Opcode::kLoad && program_.operands[node.index].dtype == DType::boolean)
      cost = std::max(cost, kConversionCost);
    facts.chain = 1;
    for (const NodeId argument : node.arguments()) {
      if (contains(sweep.recalls, argument)) continue;
      cost += facts_[argument].cost;
      facts.chain = std::max(facts.chain, facts_[argument].chain + 1);
    }
    sweep.cost += cost_of(node.opcode);
    sweep.deep = sweep.deep || cost_of(node.opcode) >= kWorthKeeping || facts.chain >= kDeepChain;
    facts.cost = std::min(cost, kWorthKeeping);
    if (!sweep.head && facts.first_computed < 0) facts.first_computed = number;
    sweep.nodes.push_back(id);
  }

  bool recall(NodeId id, int number) {
    const Facts& facts = facts_[id];
    std::vector<Lifetime>& kept = schedule_.kept;
    if (const auto found = std::ranges::find(kept, id, &Lifetime::id); found != kept.end()) {
      found->to = number;
      return true;
    }
    if (!keeping_.allowed || facts.first_computed < 0 || facts.cost < kWorthKeeping ||
        program_[id].type() != ir::Type::kFloat || kept.size() == kMaxKept) {
      return false;
    }
    kept.push_back({id, facts.first_computed, number});
    schedule_.sweeps[facts.first_computed].keeps.push_back(id);
    return true;
  }

  void find_steady(Sweep& sweep) const {
    const auto is_steady = [&](NodeId id) { return !along_row(id) || contains(sweep.steady, id); };
    for (const NodeId id : sweep.nodes) {
      const Node& node = program_[id];
      if (node.form() == Form::kPositional ||
          (!sweep.steady.empty() && node.form() == Form::kElementwise &&
           !contains(sweep.keeps, id) && !contains(sweep.recalls, id) &&
           std::ranges::all_of(node.arguments(), is_steady))) {
        sweep.steady.push_back(id);
      }
    }
  }

  void find_carried() {
    for (NodeId id = program_.size() - 1; id >= 0; --id) {
      const Node& node = program_[id];
      const Facts& facts = facts_[id];
      if (along_row(id) || node.form() == Form::kLeaf || node.opcode == Opcode::kAccumulate)
        continue;
      if (facts.last_use > facts.ready) {
        schedule_.carried.push_back({id, facts.ready, facts.last_use});
      }
      if (node.form() == Form::kReduction) continue;
      for (const NodeId argument : node.arguments()) {
        facts_[argument].last_use = std::max(facts_[argument].last_use, facts.ready);
      }
    }
  }

  const ir::Program& program_;
  std::vector<Facts> facts_;
  std::vector<NodeId> accumulations_;
  Schedule schedule_;
  Keeping keeping_;
};

/// Lists the row values behind `root` that are not listed yet.
void print_row_value(const ir::Program& program, NodeId root, std::vector<bool>& listed,
                     std::string& text) {
  depth_first(
      program, root, [&](NodeId id) { return !listed[id]; },
      [&](NodeId id) {
        listed[id] = true;
        text += "    " + ir::print(program, id) + "\n";
      });
}

}  // namespace

Schedule cut_into_sweeps(const ir::Program& program, Keeping keeping) {
  return Cutter(program, keeping).cut();
}

std::string print(const Schedule& schedule, const ir::Program& program) {
  std::string text;
  std::vector<bool> listed(program.nodes.size());
  for (int number = kPrologue; number < std::ssize(schedule.sweeps); ++number) {
    if (number != kPrologue) {
      const Sweep& sweep = schedule.sweeps[number];
      text += formatted("  sweep {}{}:\n", number, sweep.head ? ", over the head of the row" : "");
      for (const auto* ids : {&sweep.nodes, &sweep.stores}) {
        for (const NodeId id : *ids) {
          listed[id] = true;
          text += "    " + ir::print(program, id) + (contains(sweep.keeps, id) ? "  (kept)" : "") +
                  (contains(sweep.recalls, id) ? "  (recalled)" : "") + "\n";
        }
      }
    }
    std::string step;
    const auto list = [&](const std::vector<NodeId>& ids) {
      for (const NodeId id : ids) print_row_value(program, id, listed, step);
    };
    list(schedule.step(number).revisions);
    list(schedule.step(number).stores);
    if (number + 1 < std::ssize(schedule.sweeps)) list(schedule.sweeps[number + 1].row_inputs);
    if (!step.empty()) text += "  for each row:\n" + step;
  }
  return text;
}

}  // namespace rowjit::jit
