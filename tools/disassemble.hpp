#pragma once

#include <string>

#include "runtime/api/info.hpp"

namespace rowjit::tools {

/// Intel syntax, with a label at each jump's target, and then the constants.
std::string disassemble(const detail::Listing::Function& function);

}  // namespace rowjit::tools
