// A kCast is only in a user's Definition. The Program of a call has it spelled in other opcodes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/dtypes.hpp"
#include "ir/builder.hpp"

namespace rowjit::ir {

constexpr bool is_cast_dtype(DType dtype) {
  return is_float(dtype) ? dtype != DType::f64
                         : dtype == DType::i8 || dtype == DType::i32 || dtype == DType::i64;
}

/// What is wrong with a cast to the dtype of that name, or an empty string.
std::string cast_fault(std::string_view name);

/// The most nodes that spell a cast.
inline constexpr int kNodesOfCast = 8;

/// The dtype that a node casts to, if it does.
inline std::optional<DType> cast_dtype(const Node& node) {
  return node.opcode == Opcode::kCast ? std::optional(static_cast<DType>(node.index))
                                      : std::nullopt;
}

/// The value of the cast. In f32, the largest i32 and i64 are the power of two above them.
Value spell_cast(Value x, DType dtype);

/// Less, which gives the same if it is only stored in that dtype.
Value spell_stored_cast(Value x, DType dtype);

}  // namespace rowjit::ir
