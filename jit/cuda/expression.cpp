#include "jit/cuda/expression.hpp"

#include <cmath>
#include <rowjit/error.hpp>

#include "base/dtypes.hpp"
#include "base/format.hpp"

namespace rowjit::jit::cuda {

std::string literal(double number) {
  const auto value = static_cast<float>(number);
  if (std::isnan(value)) return "not_a_number()";
  if (std::signbit(value)) return "(-" + literal(-value) + ")";
  if (std::isinf(value)) return "infinity()";
  const std::string digits = formatted("{}", value);
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
}

std::string wide_literal(double number) {
  return std::isfinite(number) ? formatted("({:#})", number) : literal(number);
}

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return "f32";
    case DType::f16:
      return "f16";
    case DType::bf16:
      return "bf16";
    case DType::boolean:
      return "boolean";
    case DType::f64:
      return "double";
    case DType::i32:
      return "int";
    case DType::i64:
      return "i64";
    case DType::i8:
      return "signed char";
    case DType::u8:
      return "unsigned char";
    case DType::i16:
      return "short";
    case DType::u16:
      return "unsigned short";
    case DType::u32:
      return "unsigned";
    case DType::u64:
      return "u64";
  }
  return {};
}

bool is_built_in(DType dtype) {
  switch (dtype) {
    case DType::f32:
    case DType::f16:
    case DType::bf16:
    case DType::boolean:
      return false;
    case DType::f64:
    case DType::i32:
    case DType::i64:
    case DType::i8:
    case DType::u8:
    case DType::i16:
    case DType::u16:
    case DType::u32:
    case DType::u64:
      return true;
  }
  return false;
}

std::string chunk_type(DType dtype) {
  return is_integer(dtype) ? formatted("Integer<{}>", type_name(dtype))
                           : std::string(type_name(dtype));
}

std::string expression(ir::Opcode opcode, const std::array<std::string, 3>& arguments) {
  using enum ir::Opcode;
  const auto& [a, b, c] = arguments;
  switch (opcode) {
    case kNeg:
      return "-" + a;
    case kAbs:
      return "fabs(" + a + ")";
    case kSqrt:
      return "sqrt(" + a + ")";
    case kExp:
      return "exp(" + a + ")";
    case kExpNonPositive:
      return "exp_nonpositive(" + a + ")";
    case kLog:
      return "log(" + a + ")";
    case kFloor:
      return "floor(" + a + ")";
    case kRound:
      return "rint(" + a + ")";
    case kAdd:
      return a + " + " + b;
    case kSub:
      return a + " - " + b;
    case kMul:
      return a + " * " + b;
    case kDiv:
      return a + " / " + b;
    case kChainMul:
    case kChainDiv:
      return formatted("{2} != {2} && {0} == {0} && {1} == {1} ? 0 : {2}", a, b,
                       a + (opcode == kChainMul ? " * " : " / ") + b);
    case kMaximum:
      return formatted("{0} > {1} || {0} != {0} ? {0} : {1}", a, b);
    case kLarger:
      return formatted("{0} > {1} ? {0} : {1}", a, b);
    case kFma:
      return formatted("fma({}, {}, {})", a, b, c);
    case kLess:
      return a + " < " + b;
    case kLessEqual:
      return a + " <= " + b;
    case kEqual:
      return a + " == " + b;
    case kAnd:
      return a + " && " + b;
    case kOr:
      return a + " || " + b;
    case kNot:
      return "!" + a;
    case kRoundF32:
      return "(float)" + a;
    case kRoundF16:
      return "rounded_to<f16>(" + a + ")";
    case kRoundBf16:
      return "rounded_to<bf16>(" + a + ")";
    case kSelect:
      return formatted("{} ? {} : {}", a, b, c);
    default:
      throw Error(ErrorCode::invalid_program,
                  formatted("jit: '{}' was not lowered", ir::info(opcode).name));
  }
}

}  // namespace rowjit::jit::cuda
