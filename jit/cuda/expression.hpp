#pragma once

#include <array>
#include <rowjit/tensor.hpp>
#include <string>
#include <string_view>

#include "ir/opcode.hpp"

namespace rowjit::jit::cuda {

/// `number` rounded to f32, in a form that may stand beside any operator.
std::string literal(double number);

/// An element-wise opcode, applied to names or literals: all of f32, or all of f64.
std::string expression(ir::Opcode opcode, const std::array<std::string, 3>& arguments);

/// What the prelude calls a dtype.
std::string_view type_name(DType dtype);

}  // namespace rowjit::jit::cuda
