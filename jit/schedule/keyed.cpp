#include "jit/schedule/keyed.hpp"

#include "base/elements.hpp"
#include "base/format.hpp"
#include "jit/schedule/rewriter.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;

/// The interface of a SegmentStage: groups and entries are its rows.
ir::Interface with_plain_rows(ir::Interface interface) {
  interface.axes = {{"row", false}, {"col", true}};
  for (ir::Operand& operand : interface.operands) {
    const bool by_row = (operand.axes & ~ir::kPerColumn) != 0;
    operand.axes = (operand.axes & ir::kPerColumn) | (by_row ? ir::kPerRow : 0);
  }
  return interface;
}

/// Copies what follows the group into the Program of a SegmentStage.
class RowCopier : public Rewriter<RowCopier> {
 public:
  explicit RowCopier(const ir::Program& program) : Rewriter(program, with_plain_rows(program)) {}

  std::optional<SegmentStage> run() {
    stage_.indexed =
        old_.find(Opcode::kGather) != ir::kNoNode || old_.find(Opcode::kScatter) != ir::kNoNode;
    for (NodeId id = 0; id < old_.size(); ++id) {
      if (old_[id].opcode == Opcode::kStore || old_[id].opcode == Opcode::kScatter) get(id);
    }
    stage_.program = builder_.release();
    if (stage_.program.nodes.empty()) return std::nullopt;
    if (stage_.summed < 0) unsupported("rows that need no segment_sum");
    stage_.schedule = cut_into_sweeps(stage_.program, {.allowed = false});
    return std::move(stage_);
  }

  [[nodiscard]] Needs needs(NodeId id) const {
    const Node& node = old_[id];
    if (node.opcode == Opcode::kScatter) return {node.args[1], ir::kNoNode, ir::kNoNode};
    return node.form() == ir::Form::kKeyed ? kNoNeeds : node.args;
  }

  ir::Value rewrite(NodeId id) {
    const Node& node = old_[id];
    switch (node.opcode) {
      case Opcode::kStore:
        if ((node.varies & ~ir::kPerColumn) != ir::kPerKey)
          unsupported("a float output beside a group that is not for each key");
        if (stage_.indexed) unsupported("a store for each group beside indexed access");
        return copy(node);
      case Opcode::kScatter:
        return builder_.make({.opcode = Opcode::kStore, .index = node.index}, {get(node.args[1])});
      case Opcode::kGather:
        return builder_.load(node.index);
      case Opcode::kSegmentSum:
        take_term(old_[node.args[1]]);
        return builder_.load(stage_.summed);
      case Opcode::kDot:  // The terms of a reduction pass through memory.
        return sum(get(node.args[0]) * get(node.args[1]));
      case Opcode::kConstant:
      case Opcode::kUniform:
      case Opcode::kSum:
      case Opcode::kFastMax:
        return copy(node);
      default:
        if (node.form() != ir::Form::kElementwise)
          unsupported(formatted("'{}' in the rows of a group", info(node.opcode).name));
        return copy(node);
    }
  }

 private:
  /// Of the segment_sum: an input's row for each position, or for each bag and times any factor.
  void take_term(const Node& term) {
    const Node* rows = &term;
    if (term.opcode == Opcode::kMul) {
      const int side = old_[term.args[0]].varies == ir::kPerRow ? 0 : 1;
      if (take_factor(old_[term.args[side]])) rows = &old_[term.args[1 - side]];
    }
    stage_.in_bags = rows->opcode == Opcode::kOfBag;
    if (stage_.in_bags) rows = &old_[rows->args[1]];
    const ir::AxisSet along = stage_.in_bags || stage_.has_factor() ? ir::kPerBag : ir::kPerRow;
    if (stage_.summed >= 0 || rows->opcode != Opcode::kLoad ||
        rows->varies != (along | ir::kPerColumn)) {
      unsupported(
          "more than one segment_sum, or one of anything but an input's rows, which in bags may "
          "have weights or be shared among the keys that are kept");
    }
    stage_.summed = rows->index;
  }

  bool take_factor(const Node& factor) {
    if (factor.varies != ir::kPerRow) return false;
    if (factor.opcode == Opcode::kLoad) {
      stage_.factor = SegmentStage::Factor::kWeight;
      stage_.weights = factor.index;
    } else if (factor.opcode == Opcode::kOfBag && is_share(old_[factor.args[1]])) {
      stage_.factor = SegmentStage::Factor::kShare;
    }
    return stage_.has_factor();
  }

  [[nodiscard]] bool is_share(const Node& node) const {
    if (node.opcode != Opcode::kDiv) return false;
    const Node &one = old_[node.args[0]], &count = old_[node.args[1]];
    return one.opcode == Opcode::kConstant && one.number == 1 &&
           count.opcode == Opcode::kCountInBag && count.args[1] == old_[old_.grouping()].args[1];
  }

  SegmentStage stage_;
};

/// Fills in a GroupStage from its Program.
class Scheduler {
 public:
  explicit Scheduler(GroupStage& group) : group_(group), program_(group.program) {}

  void run() {
    if (program_.grouping() == ir::kNoNode) unsupported("a group that nothing is stored from");
    const Node& group = program_[program_.grouping()];
    if (program_[group.args[0]].opcode != Opcode::kLoadInt) unsupported("keys that are computed");
    group_.keys = program_[group.args[0]].index;
    group_.sorted = group.opcode == Opcode::kSortedGroup;
    add_condition(group_.keep = group.args[1]);
    add_integer(group_.bound = group.args[2]);
    const Node& bound = program_[group_.bound];
    group_.bounded = bound.opcode != Opcode::kInteger || bound.number > 0;
    for (NodeId id = 0; id < program_.size(); ++id) {
      const Node& node = program_[id];
      if (node.opcode == Opcode::kRequire) add_requirement(node);
      if (node.opcode == Opcode::kBags) group_.offsets = node.index;
      if (node.opcode == Opcode::kStoreInt) add_output(node);
      if (node.opcode == Opcode::kClear) group_.cleared.push_back(node.index);
    }
    for (const int operand : group_.cleared) {
      const auto reads = [&](const Node& node) {
        return node.opcode == Opcode::kGather && node.index == operand;
      };
      if (program_.operands[operand].axes != (ir::kPerEntry | ir::kPerColumn) ||
          std::ranges::any_of(program_.nodes, reads)) {
        unsupported("a clear of anything but a table that is not read");
      }
    }
  }

 private:
  void add_integer(NodeId id) {
    const Node& node = program_[id];
    if (node.form() != ir::Form::kLeaf || node.opcode == Opcode::kLoadInt) {
      unsupported(
          formatted("'{}' where the same integer for all keys is needed", info(node.opcode).name));
    }
    if (contains(group_.integers, id)) return;
    if (group_.integers.size() == kMaxIntegers) {
      unsupported(formatted("more than {} integers that are the same for all keys", kMaxIntegers));
    }
    group_.integers.push_back(id);
  }

  void add_condition(NodeId id) {
    const Node& node = program_[id];
    const bool compares = node.opcode == Opcode::kIntLess || node.opcode == Opcode::kIntEqual;
    if (!compares && node.opcode != Opcode::kAnd && node.opcode != Opcode::kOr &&
        node.opcode != Opcode::kNot) {
      unsupported("a condition on keys that compares floats");
    }
    for (const NodeId argument : node.arguments()) {
      const Node& other = program_[argument];
      if (!compares) {
        add_condition(argument);
      } else if (other.opcode != Opcode::kLoadInt || other.index != group_.keys) {
        add_integer(argument);
      }
    }
  }

  void add_requirement(const Node& node) {
    const GroupStage::Requirement requirement = {node.args[0], node.args[1], node.index};
    add_integer(requirement.limit);
    if (node.varies != 0) {
      if (group_.of_keys) unsupported("more than one requirement of the keys");
      if (node.index != group_.keys) unsupported("a requirement of a tensor beside the keys");
      add_condition(requirement.holds);
      group_.of_keys = requirement;
      return;
    }
    const Node& holds = program_[requirement.holds];
    if (holds.opcode != Opcode::kLess || program_[holds.args[1]].opcode != Opcode::kUniform) {
      unsupported("a requirement of the scalars that compares integers");
    }
    group_.of_scalars.push_back(requirement);
  }

  void add_output(const Node& store) {
    const Node& part = program_[store.args[0]];
    GroupStage::Output* const output = part.opcode == Opcode::kKey        ? &group_.key
                                       : part.opcode == Opcode::kMembers  ? &group_.members
                                       : part.opcode == Opcode::kFirst    ? &group_.first
                                       : part.opcode == Opcode::kInverse  ? &group_.inverse
                                       : part.opcode == Opcode::kDistinct ? &group_.distinct
                                                                          : nullptr;
    const ir::Operand& operand = program_.operands[store.index];
    const DType dtype =
        part.opcode == Opcode::kKey ? returned_key_dtype(group_.key_dtype()) : DType::i64;
    if (output == nullptr || output->operand >= 0 || operand.axes != part.varies ||
        operand.dtype != dtype) {
      unsupported(formatted("'{}', which is not the one store of a part of the group, as it is",
                            operand.name));
    }
    *output = {store.index, store.args[1]};
    add_integer(store.args[1]);
  }

  GroupStage& group_;
  const ir::Program& program_;
};

}  // namespace

Integers GroupStage::evaluate_integers(const ir::KeyedBinding& binding) const {
  Integers values = {};
  std::ranges::transform(integers, values.begin(), [&](NodeId id) {
    const Node& node = program[id];
    if (node.opcode == Opcode::kIntScalar) return binding.integers[node.index];
    return node.opcode == Opcode::kExtent ? binding.extent(node.axes)
                                          : static_cast<std::int64_t>(node.number);
  });
  return values;
}

std::vector<NodeId> SegmentStage::row_nodes(Opcode opcode) const {
  std::vector<NodeId> ids;
  for (NodeId id = 0; id < program.size(); ++id) {
    if (program[id].opcode == opcode && program[id].varies == ir::kPerRow) ids.push_back(id);
  }
  return ids;
}

KeyedStages cut_at_group(ir::Program program) {
  KeyedStages stages;
  stages.group.program = std::move(program);
  Scheduler(stages.group).run();
  stages.segment = RowCopier(stages.group.program).run();
  stages.group.lists_members = stages.segment.has_value();
  return stages;
}

std::string print(const GroupStage& stage) {
  return formatted("numbers {} keys by hash{}{}\n", name_of(stage.key_dtype()),
                   stage.bounded ? ", or by index if the bound is small" : "",
                   stage.sorted ? ", then sorts them" : "");
}

std::string print(const SegmentStage& stage) {
  const auto name = [&](int operand) { return stage.program.operands[operand].name; };
  const std::string factor = stage.factor == SegmentStage::Factor::kWeight
                                 ? " and times " + name(stage.weights)
                             : stage.has_factor() ? " and shared among its keys"
                                                  : "";
  return formatted("sums each group's rows of {}{} in registers\n", name(stage.summed),
                   stage.in_bags ? formatted(", one for each bag{},", factor) : "") +
         print(stage.schedule, stage.program);
}

}  // namespace rowjit::jit
