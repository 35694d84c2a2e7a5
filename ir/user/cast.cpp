#include "ir/user/cast.hpp"

#include "base/elements.hpp"
#include "base/format.hpp"

namespace rowjit::ir {

std::string cast_fault(std::string_view name) {
  if (const std::optional<DType> dtype = parse_dtype(name); dtype && is_cast_dtype(*dtype))
    return {};
  return formatted("expected {}, got {}", list_dtypes(is_cast_dtype), name);
}

Value spell_cast(Value x, DType dtype) {
  if (is_float(dtype)) return rounded(x, dtype);
  const double least = round_to(dtype, -kInfinity), most = round_to(dtype, kInfinity);
  const Value whole = apply(Opcode::kRound, {x});
  const Value unless_above = select(whole > least, whole, select(whole <= least, least, 0));
  // Adding 0 takes the sign from -0.
  return select(whole > most, most, unless_above) + 0;
}

// A store rounds to a float. To an integer it clamps, and makes 0 of a NaN.
Value spell_stored_cast(Value x, DType dtype) {
  return is_float(dtype) ? x : apply(Opcode::kRound, {x});
}

}  // namespace rowjit::ir
