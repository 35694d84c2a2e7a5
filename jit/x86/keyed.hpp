// The x86 functions of a Program that groups keys. Each is called as a Kernel, with the arguments
// below in place of jit::Arguments.
#pragma once

#include <cstdint>
#include <string>

#include "jit/plan.hpp"

namespace rowjit::jit::x86 {

/// The functions of stage 0. They number the keys in the order in which they first appear. A slot
/// of the table holds such a number plus one, and never a key, so no key is reserved.
enum KeyFunction : std::uint8_t {
  kHash,            ///< For a table in the first levels of the cache.
  kHashAhead,       ///< It prefetches the slots of later keys.
  kHashTwiceAhead,  ///< And then the keys that those name.
  kIndex,           ///< A key is its own slot. This and the next are only for bounded keys.
  /// The same for at most kMostSparseKeys, in a table that need not be clear: a first pass writes
  /// to each key's slot, in 16 bits, where it first appears. It uses one slot more.
  kSparseIndex,
};

inline constexpr std::array kKeyFunctionNames = {"hash", "hash_ahead", "hash_twice_ahead", "index",
                                                 "sparse_index"};

inline constexpr std::int64_t kMostSparseKeys = 1 << 16;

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

/// In place of the scratch memory. A function stops short at a key that fails the requirement, and
/// by index also at one that has no slot.
struct KeyResult {
  std::int64_t count;
  const std::byte* stop;
  std::int64_t failed;
};

/// Numbers are i64 if they can go straight to the inverse, and otherwise i32.
inline int number_bytes(const KeyedSchedule& schedule) {
  return schedule.inverse.operand >= 0 ? 8 : 4;
}

/// The functions of stage 1.
enum RowFunction : std::uint8_t {
  kSumChains,  ///< Writes the sum of each range of members to a row of `partials`.
  kUpdate,     ///< For a group of more than one chain, the first member is its row of `partials`.
};

inline constexpr std::array kRowFunctionNames = {"sum_chains", "update"};

/// Members are prefetched this far ahead at most, so as many more must be readable.
inline constexpr int kMembersAhead = 32;

struct RowArguments {
  struct Operand {
    std::byte* data;
    std::int64_t row_stride, column_stride;  ///< In bytes.
  };
  std::int64_t first, end;  ///< Of the groups or chains. There is at least one.
  std::int64_t cols, chain, entries;
  std::int64_t stream;  ///< Not 0: a row for each group is whole lines, to store past the cache.
  const std::int32_t *begins, *ends;  ///< Of each one's members.
  const std::int64_t* members;        ///< The offsets of their rows, in bytes.
  const std::byte* distinct;
  Operand partials;  ///< Of f32.
  Uniforms uniforms;
  std::array<Operand, ir::kMaxOperands> operands;
};

/// Each adds a stage to the Plan, whose `keyed` is set.
void generate_key_stage(Plan& plan);
void generate_row_stage(Plan& plan);

}  // namespace rowjit::jit::x86
