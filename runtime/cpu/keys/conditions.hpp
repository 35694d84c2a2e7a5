// What a GroupStage's conditions say of whole ranges of keys, for the routes that number none.
// A condition only compares the key with a few integers, so it can change only at those.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "jit/schedule/keyed.hpp"

namespace rowjit::runtime::keyed {

class Conditions {
 public:
  enum Fate : std::uint8_t { kKept, kLeftOut, kRefused };

  Conditions(const jit::GroupStage& group, const jit::Integers& integers)
      : group_(group), integers_(integers.data(), group.integers.size()) {}

  /// Those that a key may be compared with, such as a padding.
  [[nodiscard]] std::span<const std::int64_t> integers() const { return integers_; }

  [[nodiscard]] Fate fate_of(std::int64_t key) const {
    if (group_.of_keys && !holds(group_.of_keys->holds, key)) return kRefused;
    return holds(group_.keep, key) ? kKept : kLeftOut;
  }

  /// Whether every key from `low` to `high` has that fate. One of integers() may have the other.
  [[nodiscard]] bool all_are(Fate fate, std::int64_t low, std::int64_t high, Fate or_alone) const {
    const auto is_right = [&](std::int64_t key) {
      const Fate found = fate_of(key);
      return found == fate || (found == or_alone && std::ranges::count(integers_, key) > 0);
    };
    return is_right(low) && std::ranges::all_of(integers_, [&](std::int64_t key) {
             return key < low || key > high ||
                    (is_right(key) && (key == high || is_right(key + 1)));
           });
  }
  [[nodiscard]] bool all_are(Fate fate, std::int64_t low, std::int64_t high) const {
    return all_are(fate, low, high, fate);
  }

 private:
  [[nodiscard]] bool holds(ir::NodeId id, std::int64_t key) const {
    const ir::Node& node = group_.program[id];
    const auto [a, b, unused] = node.args;
    if (node.opcode == ir::Opcode::kNot) return !holds(a, key);
    if (node.opcode == ir::Opcode::kAnd) return holds(a, key) && holds(b, key);
    if (node.opcode == ir::Opcode::kOr) return holds(a, key) || holds(b, key);
    const auto value = [&](ir::NodeId of) {
      return group_.program[of].varies != 0 ? key : integers_[group_.slot_of(of)];
    };
    return node.opcode == ir::Opcode::kIntEqual ? value(a) == value(b) : value(a) < value(b);
  }

  const jit::GroupStage& group_;
  std::span<const std::int64_t> integers_;
};

}  // namespace rowjit::runtime::keyed
