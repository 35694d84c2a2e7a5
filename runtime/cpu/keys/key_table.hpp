// One thread's table of keys. It numbers them a batch at a time, and so can suit its size and its
// generated function to how many keys turn out to be new.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "jit/cpu/group.hpp"
#include "runtime/kernels/dispatcher.hpp"

namespace rowjit::runtime::keyed {

inline constexpr std::int64_t kSlotsInCache = 64 << 10;

/// Few collisions count while the table is in a cache, and beyond that its size does. Between
/// 300,000 and 3 million keys it outgrows the cache and the TLB, and neither huge pages nor
/// partitioning the keys first helps.
constexpr std::int64_t hash_slots(std::int64_t keys) {
  return std::max(std::min(8 * keys, 2 * kSlotsInCache), 3 * keys);
}

class KeyTable {
 public:
  enum class Kind : std::uint8_t { kHash, kIndex, kSparseIndex };

  /// `empty` has the most slots that the table may use, with any contents, and no keys.
  KeyTable(const detail::Dispatcher& dispatcher, const Executable& executable, Kind kind,
           const jit::cpu::KeyArguments& empty);

  /// Adds to the keys that it has, and stops where a generated function does. A kSparseIndex takes
  /// all its keys at once.
  jit::cpu::KeyResult number(const std::byte* keys, std::int64_t count, std::byte* numbers);

 private:
  jit::cpu::KeyResult invoke(jit::cpu::KeyFunction function, const std::byte* keys,
                             std::int64_t count, std::byte* numbers);
  [[nodiscard]] jit::cpu::KeyFunction function_for(bool few_are_new) const;
  [[nodiscard]] bool is_outgrown(std::int64_t done, std::int64_t left) const;
  void grow();

  const detail::Dispatcher& dispatcher_;
  const Executable& executable_;
  Kind kind_;
  jit::cpu::KeyArguments arguments_;
  std::int64_t most_slots_, key_bytes_, number_bytes_;
};

}  // namespace rowjit::runtime::keyed
