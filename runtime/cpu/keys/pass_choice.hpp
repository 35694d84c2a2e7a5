// When a OnePass finds the sums sooner than the lists of members do, and the room that it may take.
#pragma once

#include <algorithm>
#include <cstdint>

#include "jit/plan.hpp"
#include "runtime/cpu/keys/one_pass.hpp"

namespace rowjit::runtime::keyed {

struct PassChoice {
  // A pass has to visit every sum again. That pays only for so many slots, or bytes of them, for
  // each key.
  static constexpr std::int64_t kMostSlotsPerKey = 4, kSumBytesPerKey = 12;

  /// For the sums, as far as the workspace's bound allows.
  static std::int64_t room_for(std::int64_t keys, std::int64_t row_bytes) {
    if (!OnePass::is_narrow(row_bytes)) return kSumBytesPerKey * keys;
    const std::int64_t each = std::max(OnePass::stride_for(row_bytes), 2 * kSumBytesPerKey);
    return std::min(each * keys, 16 * keys + (3 << 20));
  }

  std::int64_t keys, slots, row_bytes;
  int workers;
  bool by_key;      ///< The slots are the keys, so the pass also saves their numbering.
  bool has_output;  ///< The slots are the rows of an output, which takes the sums as they are.

  [[nodiscard]] bool beats_lists() const {
    if (slots > std::min<std::int64_t>(kMostSlotsPerKey * keys, INT32_MAX)) return false;
    return OnePass::is_narrow(row_bytes) ? narrow_pass_pays() : wide_pass_pays();
  }

 private:
  [[nodiscard]] bool narrow_pass_pays() const {
    const std::int64_t bytes = slots * OnePass::stride_for(row_bytes);
    if (bytes > room_for(keys, row_bytes)) return false;
    return !by_key || bytes <= kSumBytesPerKey * keys * (has_output ? 2 : 1);
  }

  /// The lists cost the same for each key at any width, and then read each row once. A pass also
  /// reads and writes a sum for each row, which costs more the wider it is and the farther it lies.
  [[nodiscard]] bool wide_pass_pays() const {
    constexpr std::int64_t kNearBytes = 512 << 10, kCachedBytes = 16 << 20, kSlotsPerWorker = 256;
    const std::int64_t bytes = slots * row_bytes;
    // An output by key holds the sums itself, and has to be written whole in any case.
    if (!(by_key && has_output) && bytes > room_for(keys, row_bytes)) return false;
    // Threads share a pass by its slots, and the groups that appear first tend to have the most
    // rows.
    if (workers > 1 && (!by_key || slots < kSlotsPerWorker * workers)) return false;
    if (by_key && row_bytes <= jit::kLineBytes) return true;
    return bytes <= (by_key && row_bytes <= 4 * jit::kLineBytes ? kCachedBytes : kNearBytes);
  }
};

}  // namespace rowjit::runtime::keyed
