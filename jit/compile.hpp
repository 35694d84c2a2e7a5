#pragma once

#include <string>

#include "ir/program.hpp"
#include "jit/plan.hpp"

namespace rowjit::jit {

/// A pure function of a verified Program. If `report` is given, a readable account of the stages
/// and their schedules is added to it.
Plan compile(const ir::Program& program, const Variant& variant, std::string* report = nullptr);

}  // namespace rowjit::jit
