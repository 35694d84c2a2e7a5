// The bytes that kernels move through global memory, as the tests' stand-in driver counts them.
#pragma once

#include <cstdint>

#include "tests/support/cases/case.hpp"

namespace bench {

/// The figures are scaled to a tensor of this size on a GPU of this size, an H100.
inline constexpr std::int64_t kTrafficElements = std::int64_t{1} << 27;
inline constexpr int kTrafficMultiprocessors = 132;

/// Each is over the bytes of one read of each input and one write of each output.
struct Traffic {
  double tensors = 0;    ///< Those with a value for each column count once: they stay in the cache.
  double workspace = 0;  ///< Partial sums, and the words that blocks exchange.
  /// The tensors' in whole sectors of 32 bytes, for each instruction of a warp. It shows how well
  /// accesses coalesce, and leaves out that the caches merge them.
  double sectors = 0;

  [[nodiscard]] double total() const { return tensors + workspace; }
};

/// Makes the stand-in this process's driver, as an sm_90. It must come before any use of a GPU.
void load_stand_in();

/// On the kernel of the size class. `tile` has a few of the rows. Any number of threads may call
/// it. It fails if the result is wrong.
Traffic count_traffic(const rowjit::cases::Case& tile);

}  // namespace bench
