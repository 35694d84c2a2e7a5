// The text form of a Program. docs/own_ops.md has the grammar.
#pragma once

#include <string>
#include <string_view>

#include "ir/program.hpp"

namespace rowjit::ir {

struct Definition;

inline constexpr int kTextVersion = 1;

std::string print(const Program& program);
/// One line of it, without the newline.
std::string print(const Program& program, NodeId id);

/// Gives a verified Program, or throws an Error that names the line.
Program parse(std::string_view text);

/// The same for a user's op, whose text may also hold its name and its defaults.
std::string print(const Definition& definition);
Definition parse_definition(std::string_view text);

}  // namespace rowjit::ir
