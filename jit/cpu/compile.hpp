#pragma once

#include <string>

#include "ir/program.hpp"
#include "jit/cpu/plan.hpp"

namespace rowjit::jit::cpu {

/// A pure function of a verified Program. If `report` is given, a readable account of the stages
/// and their schedules is added to it.
Plan compile(const ir::Program& program, const Variant& variant, std::string* report = nullptr);

/// For a listing, such as "stage1_update".
std::string function_name(const Plan& plan, std::size_t stage, std::size_t function);

/// What code generation has put in a Plan, as bytes that only this build can read.
std::string save_code(const Plan& plan);
/// The Plan again, with no code generated. Throws if the bytes do not fit it.
Plan restore(const ir::Program& program, const Variant& variant, std::string_view saved);

}  // namespace rowjit::jit::cpu
