// A Program that groups keys runs in two stages. The key stage checks the keys, numbers the
// distinct ones and lists the members of each. The row stage sums each group's rows in registers,
// and computes from the sum whatever is stored.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>
#include <string>
#include <vector>

#include "ir/interpret/keyed_binding.hpp"
#include "jit/schedule/uniforms.hpp"

namespace rowjit::jit {

inline constexpr int kMaxIntegers = 8;
using Integers = std::array<std::int64_t, kMaxIntegers>;

/// Positions and groups are numbered in 32 bits.
inline constexpr std::int64_t kMaxKeys = 1 << 30;

/// A key's rows are added in order, in chains of this many, and then the chains. Threads share a
/// frequent key by its chains. Their sums take at most 16 bytes for each key, beyond padding.
constexpr std::int64_t chain_length(std::int64_t cols) {
  return std::max<std::int64_t>(128, std::bit_ceil(static_cast<std::uint64_t>(cols)) / 2);
}

struct KeyedSchedule {
  struct Requirement {
    ir::NodeId holds, limit;
    int operand;
  };
  /// Of a part of the group. `operand` is -1 if it is not wanted.
  struct Output {
    int operand = -1;
    ir::NodeId padding = ir::kNoNode;
  };

  ir::Program program;

  // The key stage. Its conditions are made of the key and of `integers`.
  int keys = -1;
  ir::NodeId keep = ir::kNoNode, bound = ir::kNoNode;
  bool sorted = false;
  bool bounded = false;  ///< The bound may be more than 0.
  std::optional<Requirement> of_keys;
  std::vector<Requirement> of_scalars;
  std::vector<ir::NodeId> integers;  ///< Those that are the same for every key, by slot.
  Output key, members, first, inverse, distinct;
  std::vector<int> cleared;

  // The row stage, unless `stores` is empty.
  int summed = -1;                ///< The operand whose rows are summed.
  std::vector<ir::NodeId> nodes;  ///< In order, all that the stores need.
  std::vector<ir::NodeId> stores;

  [[nodiscard]] bool has_rows() const { return !stores.empty(); }
  [[nodiscard]] bool is_indexed() const;
  /// Whether the key stage must note the group of each position.
  [[nodiscard]] bool numbers_positions() const {
    return has_rows() || inverse.operand >= 0 || members.operand >= 0 || first.operand >= 0;
  }
  [[nodiscard]] DType key_dtype() const { return program.operands[keys].dtype; }
  [[nodiscard]] int slot_of(ir::NodeId integer) const { return ir::index_of(integers, integer); }
  /// The uniform that is positive if one of `of_scalars` holds.
  [[nodiscard]] int uniform_of(const Requirement& requirement) const {
    return program[program[requirement.holds].args[1]].index;
  }
  [[nodiscard]] Integers evaluate_integers(const ir::KeyedBinding& binding) const;
};

/// `program` is verified, and has a group.
KeyedSchedule schedule_keyed(const ir::Program& program, UniformCode& uniforms);

std::string print(const KeyedSchedule& schedule);

}  // namespace rowjit::jit
