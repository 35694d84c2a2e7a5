// The functions of an OrderStage. Each takes OrderArguments, and a place for one integer.
//
// They run along a list of keys, a chunk of kChunkVectors at a time, and leave one number for each
// chunk. But for the first they read keys in the precision of the Plan, and so are all numbers that
// they take and give. They read no key beyond the last, but read weights and write whole vectors.
#pragma once

#include <array>
#include <cstdint>

#include "jit/cpu/rank.hpp"
#include "jit/cpu/vector/builder.hpp"

namespace rowjit::jit::cpu {

enum OrderFunction : std::uint8_t {
  /// Reads the row in its dtype, and if that is narrow widens it into `to`. Leaves the maximum of
  /// each chunk. The integer is not 0 if there is a NaN.
  kFindTops,
  kSumFrom,  ///< Sums the weights of the keys that reach `low`.
  /// Sums the weights of the keys up to `low`, and packs the others up to `high` into `to`. The
  /// integer is the address of their end.
  kSplit,
  kSplitByCount,  ///< The same with weights of 1.
  /// It has no chunks, and `count` is a multiple of 4. For each of the first `pivots` keys, rounded
  /// up to two vectors, `to` gets the weight of all keys up to it.
  kSurvey,
  /// One follows for each Weight. It writes those into `to`, with 0 below `low`, and sums them.
  kWeigh,
};

inline constexpr std::array kOrderFunctionNames = {"find_tops", "sum_from", "split",
                                                   "split_by_count", "survey"};

template <class Lane>
struct OrderArguments {
  /// Its place does not depend on the precision.
  struct alignas(8) Number {
    Lane value = 0;
  };

  const void* keys = nullptr;
  const Lane* weights = nullptr;
  Lane *to = nullptr, *chunks = nullptr;
  std::int64_t count = 0, pivots = 0;  ///< At least 1.
  const void* pack_orders = cpu::pack_orders(sizeof(Lane));
  Number low = {}, high = {};
  std::array<Number, kMaxWeightValues> values = {};
};

Function lower_order(const OrderStage& stage, const VectorTarget& target, int function, bool flush);

}  // namespace rowjit::jit::cpu
