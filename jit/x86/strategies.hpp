// One lowering for each Strategy. Each gives the stage's functions, and reserves its scratch.
#pragma once

#include <vector>

#include "jit/x86/lowering.hpp"

namespace rowjit::jit::x86 {

Function lower_narrow(StageContext& stage);
Function lower_medium(StageContext& stage);
std::vector<Function> lower_long(StageContext& stage);
Function lower_strided(StageContext& stage);

}  // namespace rowjit::jit::x86
