#pragma once

#include <string>

#include "ir/program.hpp"
#include "jit/plan.hpp"

namespace rowjit::jit {

/// A pure function of a verified Program. If `report` is given, a readable account of the stages
/// and their schedules is added to it.
Plan compile(const ir::Program& program, const Variant& variant, std::string* report = nullptr);

/// What code generation has put in a Plan, as bytes that only this build can read.
std::string save_code(const Plan& plan);
/// The Plan again, with no code generated. Throws if the bytes do not fit it.
Plan restore(const ir::Program& program, const Variant& variant, std::string_view saved);

}  // namespace rowjit::jit
