// A GroupStage on the CPU: numbers the distinct keys in the order in which they first appear.
//
// Threads each number a share of the keys in a separate table. The first one's table then takes
// the distinct keys of the others, in turn, which gives the numbers that one thread would have.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "jit/cpu/group.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime::keyed {

class Numbering {
 public:
  Numbering(detail::Dispatcher& dispatcher, const Executable& executable,
            const jit::GroupStage& group, std::int64_t keys, const jit::Integers& integers);

  /// It grows with the number of keys: at most 40 bytes for each, and 4 MB.
  [[nodiscard]] std::int64_t scratch_bytes() const;

  struct Result {
    std::int64_t count;
    std::int64_t failed_at;  ///< -1 if every key meets the requirement.
  };
  /// All three are dense, and have room for every key. There is at least one.
  Result run(const std::byte* keys, std::byte* distinct, std::byte* numbers,
             std::byte* scratch) const;

  [[nodiscard]] bool indexes() const { return indexes_; }

 private:
  static constexpr int kMostShares = 16;
  using Shares = std::array<jit::cpu::KeyArguments, kMostShares>;
  using Results = std::array<jit::cpu::KeyResult, kMostShares>;

  /// Sharing pays only then: the merge numbers the distinct keys again, on one thread.
  bool repeats_often(const std::byte* keys, std::byte* distinct, std::byte* numbers,
                     std::byte* scratch) const;
  /// Gives nothing if a key is outside the table by index.
  std::optional<Result> attempt(bool by_index, const std::byte* keys, std::byte* distinct,
                                std::byte* numbers, std::byte* scratch) const;
  /// With a count of 0 it starts the table.
  jit::cpu::KeyResult number(bool by_index, const jit::cpu::KeyArguments& arguments) const;
  std::int64_t merge(bool by_index, const Shares& shares, const Results& results, int count,
                     std::byte* renumbered) const;

  detail::Dispatcher& dispatcher_;
  const Executable& executable_;
  const jit::GroupStage& group_;
  std::int64_t keys_, key_bytes_, number_bytes_;
  jit::Integers integers_;
  std::uint64_t seed_;
  std::int64_t bound_;
  bool indexes_;
  int shares_;
};

}  // namespace rowjit::runtime::keyed
