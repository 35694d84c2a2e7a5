// The functions of a GroupStage. They are scalar code, which each instruction set writes by hand.
#pragma once

#include <array>
#include <cstdint>

#include "jit/cpu/plan.hpp"

namespace rowjit::jit::cpu {

/// Each numbers the keys in the order in which they first appear. A slot of the table holds such a
/// number plus one, and never a key, so no key is reserved.
enum KeyFunction : std::uint8_t {
  kHash,            ///< For a table in the first levels of the cache.
  kHashAhead,       ///< It prefetches the slots of later keys.
  kHashTwiceAhead,  ///< And then the keys that those name.
  kHashSeen,        ///< Faster if few keys are new, as it branches on that.
  kIndex,  ///< A key is the number of its slot. From here on they are only for bounded keys.
  kIndexSeen,
  /// The same for at most kMostSparseKeys, in a table that need not be clear: a first pass writes
  /// to each key's slot, in 16 bits, where it first appears. It uses one slot more.
  kSparseIndex,
};

inline constexpr std::array kKeyFunctionNames = {
    "hash", "hash_ahead", "hash_twice_ahead", "hash_seen", "index", "index_seen", "sparse_index"};

inline constexpr std::int64_t kMostSparseKeys = 1 << 16;

/// The first parameter of each function.
struct KeyArguments {
  const std::byte *keys, *end;  ///< Dense, and not empty.
  std::uint32_t* table;
  std::int64_t slots;
  std::int64_t number_mask;  ///< The bits of a hashed slot that hold a number. The rest are a tag.
  std::byte* distinct;       ///< The keys by number, with room for one more than `count`.
  std::int64_t count;        ///< Of those that are there already.
  std::byte* numbers;        ///< For each position; -1 where the key is not kept.
  Integers integers;
  std::uint64_t seed;  ///< See ir/interpret/key_hash.hpp.
};

/// The second parameter. A function stops short at a key that fails the requirement, and
/// by index also at one that has no slot.
struct KeyResult {
  std::int64_t count;
  const std::byte* stop;
  std::int64_t failed;
};

/// The functions take keys of 32 or 64 bits. The launch widens the others.
inline DType numbered_dtype(const GroupStage& group) {
  const DType given = group.key_dtype();
  return given == DType::i32 || given == DType::u64 ? given : DType::i64;
}

/// Numbers are i64 if they can go straight to the inverse, and otherwise i32.
inline int number_bytes(const GroupStage& group) { return group.inverse.operand >= 0 ? 8 : 4; }

}  // namespace rowjit::jit::cpu
