#pragma once

#include <string>

#include "ir/program.hpp"
#include "jit/plan.hpp"
#include "jit/schedule/habits.hpp"

namespace rowjit::jit {

/// Runs the passes that all targets share on a verified Program, as its formula gave it. Throws
/// ErrorCode::unsupported if there is no schedule for it.
Plan lower(const ir::Program& program, DType precision = DType::f32, Habits habits = {});

/// What a CPU computes it in: f64 if a tensor is, unless that is a number beside keys.
DType precision_of(const ir::Program& program);

/// Stage `number` of the Plan of `program`, for people. A target adds how it runs a SweepStage.
std::string print(const Plan& plan, std::size_t number, const ir::Program& program);

}  // namespace rowjit::jit
