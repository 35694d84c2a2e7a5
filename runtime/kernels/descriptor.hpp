// One line that names a kernel: all of its key but the target. docs/command.md has the grammar.
#pragma once

#include <string>
#include <string_view>

#include "ir/ops/op.hpp"
#include "jit/layout.hpp"

namespace rowjit::runtime {

struct Descriptor {
  const ir::Op* op = nullptr;
  ir::Signature signature = {};
  jit::Layout layout = jit::Layout::contiguous;
  jit::SizeClass cols = {};
};

std::string print(const Descriptor& descriptor);
Descriptor parse_descriptor(std::string_view text);
/// From the words after the op's name.
Descriptor parse_descriptor(const ir::Op& op, std::string_view text, std::int64_t least_cols);

inline ir::Program program_of(const Descriptor& descriptor) {
  return build_program(*descriptor.op, descriptor.signature);
}
/// If not, its descriptors have no `cols`.
bool has_columns(const ir::Op& op);
/// Turns a range of lengths into `size_class`, that of its first. It must not go beyond that.
void widen_to_class(Descriptor& descriptor, jit::SizeClass size_class, std::string_view target);

}  // namespace rowjit::runtime
