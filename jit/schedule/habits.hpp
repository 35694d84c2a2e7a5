// What the shared passes know of how a target sweeps along its rows.
#pragma once

#include <cstdint>

namespace rowjit::jit {

/// When the total of an exp_sum is found. Beside its top, that saves a sweep along the row, but
/// leaves no exp for a later sweep to use again.
enum class Totals : std::uint8_t { kAfterTop, kBesideTop };

struct Habits {
  Totals totals = Totals::kAfterTop;
  /// A sweep skips what lies beyond a limit. If not, a limit of all or nothing is cheaper as a
  /// mask.
  bool skips = true;
  /// Rows are so short that a sweep finds a picked element sooner than a scalar stage fetches it.
  bool sweeps_pick = false;
};

}  // namespace rowjit::jit
