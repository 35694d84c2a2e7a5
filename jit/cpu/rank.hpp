// The functions of a RankStage. Each takes RankArguments, and the place of its results.
//
// They work on keys: 32-bit integers that are larger for an element that should come first. That
// of an f64 is the key of the nearest f32, and the launch orders the elements that share one. The
// functions that find only the best of each row have lanes of 64 bits for f64, and need no such
// help.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "jit/cpu/plan.hpp"
#include "jit/cpu/vector/vector_ir.hpp"

namespace rowjit::jit::cpu {

/// Below the key of any element. It pads arrays of keys.
inline constexpr std::int32_t kNoKey = std::numeric_limits<std::int32_t>::min();
/// A row is cut into chunks of this many vectors. One lane of a chunk is a cell.
inline constexpr int kChunkVectors = 16;
/// The keys for which kMark gives one word.
inline constexpr int kWordKeys = 64;

enum RankFunction : std::uint8_t {
  // These read x, and write whole vectors of keys.
  kRunKeys,    ///< Of `count` runs of `size` elements that lie `stride` bytes apart.
  kCellKeys,   ///< The largest of each cell, in `count` chunks.
  kChunkKeys,  ///< Of the `count` chunks that lie at `offsets`.
  kTileKeys,   ///< Of the `count` rows of `size` at `offsets`, a column at a time, `stride` apart.
  // These read x, and find only the best.
  /// Of `count` rows that lie `stride` bytes apart, and have `size` elements: a word or more. It
  /// writes a BestWord for each, and needs room for a vector at `best`.
  kBestWords,
  /// As kFirstBest, for rows that lie side by side in x. Keys and columns take a lane each.
  kBestAcross,
  // These read keys. For the first, `from` is as kTileKeys writes it.
  kFirstBest,  ///< For each of `count` rows, the first of `size` columns with its largest key.
  kFoldKeys,   ///< Of `size` keys, the largest at each position modulo `count`.
  kRankKeys,   ///< For each of `size` keys, how many are larger. Then the `number`-th largest.
  kBisect,     ///< Only the `number`-th largest, in linear time. `size` is whole words.
  kMark,       ///< A bit for each of `size` keys, which is set if it is below `number`.
};

inline constexpr std::array kRankFunctionNames = {
    "run_keys",   "cell_keys", "chunk_keys", "tile_keys", "best_words", "best_across",
    "first_best", "fold_keys", "rank_keys",  "bisect",    "mark"};

/// The first kWordKeys neighbouring elements that hold a row's best.
struct BestWord {
  std::int64_t column;
  std::uint64_t equal;  ///< A bit for each, which is set if it equals the best.
  std::int64_t nans;    ///< Not 0 if the row has a NaN. The other fields then mean nothing.
};

/// Counts and sizes are at least 1. Keys are read up to a whole word, and rows to a whole vector.
struct RankArguments {
  const void* from = nullptr;
  std::int64_t count = 0, size = 0, stride = 0;
  const std::int64_t* offsets = nullptr;
  void* best = nullptr;     ///< kFirstBest and kBestAcross keep the rows' largest keys here.
  std::int64_t column = 0;  ///< Their first. Unless that is 0, they go on from their last call.
  std::int32_t number = 0;
};

Function lower_rank(const RankStage& stage, const Variant& variant, RankFunction function);

}  // namespace rowjit::jit::cpu
