#pragma once

#include <rowjit/detail/tooling.hpp>
#include <string>

namespace tools {

/// Intel syntax, with a label at each jump's target, and then the constants.
std::string disassemble(const rowjit::detail::Listing::Function& function);

}  // namespace tools
