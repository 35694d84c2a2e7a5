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

  [[nodiscard]] Fate fate_of(std::int64_t key) const {
    if (group_.of_keys && !holds(group_.of_keys->holds, key)) return kRefused;
    return holds(group_.keep, key) ? kKept : kLeftOut;
  }

  /// Whether every key from `low` to `high` has that fate. One that the conditions name, such as a
  /// padding, may have the other.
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

  /// Whether the keys from 0 up to `bound` are kept, but for single ones that are left out.
  [[nodiscard]] bool keep_keys_below(std::int64_t bound) const {
    return bound > 0 && all_are(kKept, 0, bound - 1, kLeftOut);
  }
  /// Calls visit(key) for those exceptions.
  template <class Visit>
  void for_each_left_out_below(std::int64_t bound, Visit visit) const {
    for (const std::int64_t key : integers_) {
      if (key >= 0 && key < bound && fate_of(key) == kLeftOut) visit(key);
    }
  }
  /// The keys from this one to -1 are all left out.
  [[nodiscard]] std::int64_t least_left_out() const {
    if (all_are(kLeftOut, INT64_MIN, -1)) return INT64_MIN;
    return fate_of(-1) == kLeftOut ? -1 : 0;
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
