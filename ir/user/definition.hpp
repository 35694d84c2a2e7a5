// An op as a user defines it, and the rules that it keeps to. Users store these as text, so a rule
// may be loosened but never tightened.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/builder.hpp"

namespace rowjit::ir {

// These bound the time and the stack that a compile takes.
inline constexpr int kMaxUserNodes = 1024, kMaxUserDepth = 256, kMaxUserReductions = 32;
inline constexpr int kNodesOfComposite = 16;
inline constexpr std::size_t kMaxTextBytes = 1 << 20, kMaxNameLength = 64;

struct Definition {
  std::string name = "own_op";
  bool one_axis = false;
  std::vector<double> defaults = {};  ///< Of the scalars; NaN where a call must give one.
  /// Its axes are a row and a column, and then the ranks if it has those. A float operand stands
  /// for any float dtype, and an integer input for any integer dtype.
  Program program = {};
  std::optional<Node> ranks = {};  ///< How many there are: a scalar or a constant.
};

/// Whether docs/own_ops.md lists it. The others may change from release to release.
bool is_public(Opcode opcode);

// Each of these says what is wrong, or gives an empty string.
std::string name_fault(std::string_view name);
/// For the next operand or scalar of `interface`.
std::string operand_fault(const Interface& interface, const Operand& operand);
std::string scalar_fault(const Interface& interface, std::string_view name, double usual);

/// For a node whose arguments are in the Program.
std::string axes_fault(const Program& program, const Node& node);
/// For the k of a top_k, if `ranks` is that of those before it.
std::string ranks_fault(const std::optional<Node>& ranks, const Node& k);

/// Along the ranks for a value that varies over them, and along the columns for any other.
constexpr AxisSet row_axis_of(const Node& node) {
  return (node.varies & kPerRank) != 0 ? kPerRank : kPerColumn;
}

/// The first float input with a value for each element, or -1.
int data_operand(const Interface& interface);

/// Checks the whole, and gives its normal form: inputs ahead of outputs, and only the nodes that
/// the outputs need, in an order that the formula alone decides. `place` names a node in an Error.
Definition finish(Definition definition, const std::function<std::string(NodeId)>& place = {});

/// `node` in `builder`, with values[id] in the place of each argument `id`.
Value copy_node(Builder& builder, Node node, const std::vector<Value>& values);

[[noreturn]] void refuse_program(std::string_view name, const std::string& fault,
                                 ErrorCode code = ErrorCode::invalid_program);

}  // namespace rowjit::ir
