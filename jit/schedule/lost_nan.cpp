#include "jit/schedule/lost_nan.hpp"

#include <algorithm>
#include <vector>

namespace rowjit::jit {
namespace {

using ir::Form;
using ir::Node;
using ir::NodeId;
using ir::Opcode;

/// What is known of a value in a row that has a NaN, if the top has lost it. All but the first are
/// the right value.
enum class State : std::uint8_t { kWrong, kRight, kNan, kFalse, kTrue };

State state_of(const Node& node, const std::vector<State>& states) {
  const auto argument = [&](int i) { return states[node.args[i]]; };
  const auto any_is = [&](State state) {
    return std::ranges::any_of(node.arguments(), [&](NodeId id) { return states[id] == state; });
  };
  if (node.opcode == Opcode::kSelect) {
    if (argument(0) == State::kTrue) return argument(1);
    if (argument(0) == State::kFalse) return argument(2);
  } else if (node.opcode == Opcode::kNot && argument(0) == State::kFalse) {
    return State::kTrue;
  } else if (node.form() == Form::kElementwise && any_is(State::kNan)) {
    return node.type() == ir::Type::kBool ? State::kFalse : State::kNan;
  }
  return any_is(State::kWrong) ? State::kWrong : State::kRight;
}

}  // namespace

bool shows_lost_nan(const ir::Program& program, NodeId exp_sum) {
  std::vector<State> states;
  states.reserve(program.nodes.size());
  for (const Node& node : program.nodes) {
    if (node.args[0] == exp_sum) {
      states.push_back(node.opcode == Opcode::kTotal ? State::kNan : State::kWrong);
      continue;
    }
    states.push_back(state_of(node, states));
    const bool reaches_other_rows =
        node.form() == Form::kReduction && (node.axes & ~program[exp_sum].axes) != 0;
    if (states.back() == State::kWrong && (node.form() == Form::kEffect || reaches_other_rows))
      return true;
  }
  return false;
}

}  // namespace rowjit::jit
