// A GroupStage on the CPU: numbers the distinct keys in the order in which they first appear.
//
// Threads each number a share of the keys in a separate table. The first one's table then takes
// the distinct keys of the others, in turn, which gives the numbers that one thread would have.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "jit/cpu/group.hpp"
#include "runtime/cpu/keys/key_table.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime::keyed {

class Numbering {
 public:
  Numbering(detail::Dispatcher& dispatcher, const Executable& executable,
            const jit::GroupStage& group, std::int64_t keys, const jit::Integers& integers);

  /// It grows with the number of keys: at most 40 bytes for each, and 4 MB.
  [[nodiscard]] std::int64_t scratch_bytes() const;

  /// The first three are dense, and have room for every key. There is at least one.
  struct Memory {
    const std::byte* keys;
    std::byte *distinct, *numbers, *scratch;
  };
  struct Result {
    std::int64_t count;
    std::int64_t failed_at;  ///< -1 if every key meets the requirement.
  };
  [[nodiscard]] Result run(const Memory& memory) const;

  /// A guess, from a sample, at whether at most a quarter of the keys are distinct.
  [[nodiscard]] bool repeats_often(const Memory& memory) const;
  [[nodiscard]] bool indexes() const { return indexes_; }

 private:
  static constexpr int kMostShares = 16;
  struct Share {
    std::int64_t begin, end;
    std::byte *table, *distinct;
    jit::cpu::KeyResult result;
  };

  /// How many of the first `sample` keys repeat an earlier one, or are not kept.
  [[nodiscard]] std::int64_t repeats_among(std::int64_t sample, const Memory& memory) const;
  /// For at most `keys` of them.
  [[nodiscard]] KeyTable make_table(bool by_index, std::int64_t keys, std::byte* slots,
                                    std::byte* distinct) const;
  /// Gives nothing if a key is outside the table by index.
  [[nodiscard]] std::optional<Result> attempt(bool by_index, const Memory& memory) const;
  std::int64_t merge(KeyTable& first, std::span<const Share> shares, std::byte* numbers,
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
