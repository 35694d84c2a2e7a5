#pragma once

#include <string>

#include "runtime/kernels/listing.hpp"

namespace rowjit::tools {

/// Intel syntax, with a label at each jump's target, and then the constants.
std::string disassemble(const runtime::Listing::Function& function);

}  // namespace rowjit::tools
