// The ways to run the sweeps of a stage on vectors: the choice among them, and a lowering for each.
#pragma once

#include <string_view>
#include <vector>

#include "jit/cpu/sweep/lowering.hpp"

namespace rowjit::jit::cpu {

enum class Strategy : std::uint8_t {
  kNarrow,   ///< A tile of rows at a time, with their row values one to a lane.
  kMedium,   ///< The sweeps of neighbouring rows share one loop.
  kLong,     ///< Each sweep is a separate function, which threads run on parts of a row.
  kStrided,  ///< Lanes run across the rows.
};

std::string_view name_of(Strategy strategy);

/// The longest dense row for which widening is dear, or 0.
std::int64_t longest_kept_widened(const ir::Program& program);

/// Which values are worth keeping between the sweeps of such rows.
Keeping keeping_for(const ir::Program& program, const Variant& variant);

Strategy choose_strategy(const ir::Program& program, const Schedule& schedule,
                         const SweepVariant& variant);

/// Each gives the stage's functions, and reserves their scratch.
Function lower_narrow(StageContext& stage);
Function lower_medium(StageContext& stage);
std::vector<Function> lower_long(StageContext& stage);
Function lower_strided(StageContext& stage);

}  // namespace rowjit::jit::cpu
