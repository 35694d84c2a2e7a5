// Users' own ops, as the rest of the runtime reaches them.
#pragma once

#include <string_view>

#include "ir/user/op.hpp"
#include "runtime/call/call.hpp"

namespace rowjit {
class Program;
struct ProgramArgs;
}  // namespace rowjit

namespace rowjit::runtime {

/// Throws unless the compiler takes this finished Definition.
Program make_program(ir::Definition definition);

/// It lasts as long as `program`, or as the result of ir::hold.
const ir::Op& op_of(const Program& program);

/// The result points into `args`.
Call call_of(const ProgramArgs& args);

/// The one whose text is in a file.
Program read_program(std::string_view path);
/// The same, as an op that lives as long as the process.
const ir::Op& open_op(std::string_view path);

}  // namespace rowjit::runtime
