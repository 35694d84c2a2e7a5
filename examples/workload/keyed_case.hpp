// A problem for one of the ops on keys, and its keys.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

namespace workload {

enum class KeyedOp : std::uint8_t {
  unique,
  segment_sum,
  dedup_sum,
  sparse_sgd,
  sparse_adagrad,
  sparse_adam,
};

inline constexpr std::array kKeyedOps = {KeyedOp::unique,         KeyedOp::segment_sum,
                                         KeyedOp::dedup_sum,      KeyedOp::sparse_sgd,
                                         KeyedOp::sparse_adagrad, KeyedOp::sparse_adam};

enum class Ids : std::uint8_t {
  uniform,
  zipf,  ///< With exponent 1, and the frequent ids scattered. With no bound, of ten ids a key.
  sorted,
  equal,
  half,  ///< One id is half of the batch, and the rest are uniform.
  times_2_16,
  times_2_32,
};

/// `keys` keys of i64, each with a row of `width` f32 values.
struct KeyedCase {
  KeyedOp op = KeyedOp::unique;
  std::int64_t keys = 1;
  std::int64_t width = 1;  ///< 1 for `unique`, which has no rows.
  std::int64_t bound = 0;  ///< The table's rows, the segments or `key_bound`. 0: any key.
  Ids ids = Ids::uniform;
  bool sparse = false;  ///< Only the pages of the table that keys name take memory.

  [[nodiscard]] std::int64_t elements() const { return keys * width; }
};

bool is_optimizer(KeyedOp op);
std::string name_of(KeyedOp op);

/// Such as "dedup_sum 70681x32 of 100000 zipf".
std::string name_of(const KeyedCase& problem);

/// Each seed gives another batch.
void draw_keys(const KeyedCase& problem, std::uint64_t seed, std::span<std::int64_t> keys);

}  // namespace workload
