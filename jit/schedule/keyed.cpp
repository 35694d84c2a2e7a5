#include "jit/schedule/keyed.hpp"

#include "base/elements.hpp"
#include "base/format.hpp"
#include "ir/text.hpp"
#include "jit/schedule/sweeps.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Opcode;

class Scheduler {
 public:
  Scheduler(GroupStage& group, SegmentStage& segment)
      : group_(group), segment_(segment), program_(group.program) {}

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
      if (node.opcode == Opcode::kStoreInt) add_output(node);
      if (node.opcode == Opcode::kClear) group_.cleared.push_back(node.index);
      if (node.opcode == Opcode::kStore || node.opcode == Opcode::kScatter) add_store(id);
    }
    group_.lists_members = !segment_.stores.empty();
    segment_.indexed = program_.find(Opcode::kGather) != ir::kNoNode ||
                       program_.find(Opcode::kScatter) != ir::kNoNode;
    if (group_.lists_members && segment_.summed < 0) unsupported("rows that need no segment_sum");
    for (const NodeId id : segment_.stores) {
      if (program_[id].opcode == Opcode::kStore && segment_.indexed) {
        unsupported("a store for each group beside indexed access");
      }
    }
    for (const int operand : group_.cleared) {
      const auto reads = [&](NodeId id) {
        return program_[id].opcode == Opcode::kGather && program_[id].index == operand;
      };
      if (program_.operands[operand].axes != (ir::kPerEntry | ir::kPerColumn) ||
          std::ranges::any_of(segment_.nodes, reads)) {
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

  void add_store(NodeId id) {
    const Node& store = program_[id];
    if (store.varies != (ir::kPerKey | ir::kPerColumn)) {
      unsupported("a float output beside a group that is not a row for each key");
    }
    check_dtype(store);
    add_node(store.arguments().back());
    segment_.stores.push_back(id);
  }

  void add_node(NodeId id) {
    const Node& node = program_[id];
    if (contains(segment_.nodes, id)) return;
    if (node.opcode == Opcode::kSegmentSum) {
      const Node& term = program_[node.args[1]];
      if (segment_.summed >= 0 || term.opcode != Opcode::kLoad || term.varies != ir::kPerElement) {
        unsupported("more than one segment_sum, or one of anything but an input's rows");
      }
      check_dtype(term);
      segment_.summed = term.index;
    } else if (node.opcode == Opcode::kGather) {
      check_dtype(node);
    } else if (node.form() == ir::Form::kElementwise) {
      for (const NodeId argument : node.arguments()) add_node(argument);
    } else if (node.opcode != Opcode::kConstant && node.opcode != Opcode::kUniform) {
      unsupported(formatted("'{}' in the rows of a group", info(node.opcode).name));
    }
    segment_.nodes.push_back(id);
  }

  void check_dtype(const Node& access) const {
    const ir::Operand& operand = program_.operands[access.index];
    if (operand.dtype == DType::f64) unsupported(formatted("'{}', which is f64", operand.name));
  }

  GroupStage& group_;
  SegmentStage& segment_;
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

KeyedStages cut_at_group(ir::Program program) {
  KeyedStages stages;
  stages.group.program = std::move(program);
  Scheduler(stages.group, stages.segment.emplace()).run();
  if (!stages.group.lists_members) stages.segment.reset();
  return stages;
}

std::string print(const GroupStage& stage) {
  return formatted("numbers {} keys by hash{}{}\n", name_of(stage.key_dtype()),
                   stage.bounded ? ", or by index if the bound is small" : "",
                   stage.sorted ? ", then sorts them" : "");
}

std::string print(const SegmentStage& stage, const ir::Program& program) {
  std::string text = "sums each group's rows in registers\n  for each group:\n";
  for (const auto* ids : {&stage.nodes, &stage.stores}) {
    for (const NodeId id : *ids) text += "    " + ir::print(program, id) + "\n";
  }
  return text;
}

}  // namespace rowjit::jit
