#pragma once

#include <algorithm>
#include <array>
#include <rowjit/tensor.hpp>
#include <string>
#include <string_view>

#include "ir/program.hpp"

namespace rowjit::jit::cuda {

/// `number` rounded to f32, in a form that may stand beside any operator.
std::string literal(double number);

/// The same in f64.
std::string wide_literal(double number);

/// name(id) for each argument of the node.
template <class Name>
std::array<std::string, 3> arguments_of(const ir::Node& node, Name name) {
  std::array<std::string, 3> arguments;
  std::ranges::transform(node.arguments(), arguments.begin(), name);
  return arguments;
}

/// An element-wise opcode, applied to names or literals: all of f32, or all of f64.
std::string expression(ir::Opcode opcode, const std::array<std::string, 3>& arguments);

/// What the prelude calls a dtype.
std::string_view type_name(DType dtype);
/// Whether that is a type of C++. The others are structs of prelude/memory.cuh.
bool is_built_in(DType dtype);
/// The struct that a Chunk takes for a dtype.
std::string chunk_type(DType dtype);

}  // namespace rowjit::jit::cuda
