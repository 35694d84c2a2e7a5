// The two stages of a Program that groups keys.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>
#include <string>
#include <vector>

#include "ir/interpret/keyed_binding.hpp"
#include "jit/schedule/sweeps.hpp"

namespace rowjit::jit {

inline constexpr int kMaxIntegers = 8;
using Integers = std::array<std::int64_t, kMaxIntegers>;

/// Positions, bags and groups are numbered in 32 bits.
inline constexpr std::int64_t kMaxKeys = 1 << 30;

/// A key's rows are added in order, in chains of this many, and then the chains. Threads share a
/// frequent key by its chains. Their sums take at most four floats for each key, beyond padding.
constexpr std::int64_t chain_length(std::int64_t cols) {
  return std::max<std::int64_t>(128, std::bit_ceil(static_cast<std::uint64_t>(cols)) / 2);
}

/// Checks the keys, numbers the distinct ones, and stores the parts of the group.
struct GroupStage {
  struct Requirement {
    ir::NodeId holds, limit;
    int operand;
  };
  /// Of a part of the group. `operand` is -1 if the call leaves it out.
  struct Output {
    int operand = -1;
    ir::NodeId padding = ir::kNoNode;
  };

  ir::Program program;  ///< The whole of it, fused.
  int keys = -1;
  int offsets = -1;  ///< If the positions are in bags. It checks them ahead of the keys.
  /// Conditions are made of the key and of `integers`.
  ir::NodeId keep = ir::kNoNode, bound = ir::kNoNode;
  bool sorted = false;
  bool bounded = false;  ///< The bound may be more than 0.
  std::optional<Requirement> of_keys;
  std::vector<Requirement> of_scalars;
  std::vector<ir::NodeId> integers;  ///< Those that are the same for every key, by slot.
  Output key, members, first, inverse, distinct;
  std::vector<int> cleared;
  bool lists_members = false;  ///< Of each group, for the SegmentStage that follows.

  /// Whether it must note the group of each position.
  [[nodiscard]] bool numbers_positions() const {
    return lists_members || inverse.operand >= 0 || members.operand >= 0 || first.operand >= 0;
  }
  [[nodiscard]] DType key_dtype() const { return program.operands[keys].dtype; }
  [[nodiscard]] int slot_of(ir::NodeId integer) const { return ir::index_of(integers, integer); }
  /// The uniform that is positive if one of `of_scalars` holds.
  [[nodiscard]] int uniform_of(const Requirement& requirement) const {
    return program[program[requirement.holds].args[1]].index;
  }
  [[nodiscard]] Integers evaluate_integers(const ir::KeyedBinding& binding) const;
};

/// Sums each group's rows in registers, and computes from the sum whatever is stored.
struct SegmentStage {
  /// What a bag's row is multiplied by, as it is added to the sum of one of its keys.
  enum class Factor : std::uint8_t {
    kNone,
    kWeight,  ///< The position's element of `weights`.
    kShare,   ///< 1 over the number of the bag's positions that are kept.
  };

  /// An ordinary Program, with a row for each group, on the operands of the whole one. A load of
  /// `summed` gives the sum of the group's rows.
  ir::Program program;
  Schedule schedule;  ///< It keeps no value between sweeps, and revises nothing.
  int summed = -1;
  bool in_bags = false;  ///< `summed` has a row for each bag, and not for each position.
  Factor factor = Factor::kNone;
  int weights = -1;
  bool indexed = false;  ///< The other operands' rows are reached by key, not by group number.

  [[nodiscard]] bool has_factor() const { return factor != Factor::kNone; }
  /// Whether it reduces along the row, or has an operand with one element for each row. If not, it
  /// is a single sweep whose columns have nothing to do with each other.
  [[nodiscard]] bool has_row_values() const {
    return program.reductions() > 0 || !row_nodes(ir::Opcode::kLoad).empty() ||
           !row_nodes(ir::Opcode::kStore).empty();
  }
  /// The nodes with this opcode that are fixed along the row. A launch loads all ahead of the
  /// sweeps, and stores all after them, as a table is updated in place.
  [[nodiscard]] std::vector<ir::NodeId> row_nodes(ir::Opcode opcode) const;
};

struct KeyedStages {
  GroupStage group;
  std::optional<SegmentStage> segment;  ///< If any rows are stored.
};

/// `program` is fused, and has a group.
KeyedStages cut_at_group(ir::Program program);

std::string print(const GroupStage& stage);
std::string print(const SegmentStage& stage);

}  // namespace rowjit::jit
