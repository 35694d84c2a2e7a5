// The text form of a Program. docs/architecture.md has an example.
#pragma once

#include <string>
#include <string_view>

#include "ir/program.hpp"

namespace rowjit::ir {

inline constexpr int kTextVersion = 1;

std::string print(const Program& program);
/// One line of it, without the newline.
std::string print(const Program& program, NodeId id);

/// Gives a verified Program, or throws an Error that names the line.
Program parse(std::string_view text);

}  // namespace rowjit::ir
