// Integer arithmetic. All of it wraps, so it is done on unsigned types.
#include <algorithm>
#include <limits>

#include "tests/support/stand_in/ptx/lanewise.hpp"

namespace rowjit::stand_in {
namespace {

__extension__ using Uint128 = unsigned __int128;

/// An unsigned type that holds any product of two T.
template <class T>
using Product = std::conditional_t<sizeof(T) == 8, Uint128,
                                   std::conditional_t<sizeof(T) == 4, uint64_t, uint32_t>>;

template <class T>
Product<T> multiply(T a, T b) {
  return static_cast<Product<T>>(a) * static_cast<Product<T>>(b);
}

template <class T>
T negate(T a) {
  return static_cast<T>(-static_cast<std::make_unsigned_t<T>>(a));
}

template <class T>
bool decode_full_product(Statement& statement, bool wide) {
  using Wide = Product<T>;
  const bool adds = statement.is("mad");
  if (!wide && adds) {
    return emit_sparse(statement, [](T a, T b, T c) {
      return static_cast<T>((multiply(a, b) >> 8 * sizeof(T)) + static_cast<Wide>(c));
    });
  }
  if (!wide) {
    return emit_dense(statement,
                      [](T a, T b) { return static_cast<T>(multiply(a, b) >> 8 * sizeof(T)); });
  }
  if constexpr (sizeof(T) < 8) {
    if (adds) return emit_dense(statement, [](T a, T b, Wide c) { return multiply(a, b) + c; });
    return emit_dense(statement, [](T a, T b) { return multiply(a, b); });
  } else {
    return false;
  }
}

template <class T>
bool decode_typed(Statement& statement) {
  if (statement.is("mul") || statement.is("mad")) {
    return decode_full_product<T>(statement, statement.require_one_of({"hi", "wide"}) == 1);
  }
  if (statement.is("min")) return emit_dense(statement, [](T a, T b) { return a < b ? a : b; });
  if (statement.is("max")) return emit_dense(statement, [](T a, T b) { return a > b ? a : b; });
  if constexpr (std::is_signed_v<T>) {
    if (statement.is("abs"))
      return emit_sparse(statement, [](T a) { return a < 0 ? negate(a) : a; });
  }
  // Division by zero gives an unspecified value and no fault.
  if (statement.is("div")) {
    return emit_sparse(statement, [](T a, T b) {
      if (std::is_signed_v<T> && b == static_cast<T>(-1)) return negate(a);
      return static_cast<T>(b == 0 ? -1 : a / b);
    });
  }
  if (statement.is("rem")) {
    return emit_sparse(statement, [](T a, T b) {
      if (std::is_signed_v<T> && b == static_cast<T>(-1)) return T{0};
      return static_cast<T>(b == 0 ? -1 : a % b);
    });
  }
  return false;
}

template <class T>
bool decode_wrapping(Statement& statement) {
  if (statement.is("add")) return emit_dense(statement, [](T a, T b) { return a + b; });
  if (statement.is("sub")) return emit_dense(statement, [](T a, T b) { return a - b; });
  if (statement.is("neg")) return emit_dense(statement, [](T a) { return -a; });
  if (statement.is("mul") && statement.take("lo")) {
    return emit_dense(statement, [](T a, T b) { return a * b; });
  }
  if (statement.is("mad") && statement.take("lo")) {
    return emit_dense(statement, [](T a, T b, T c) { return a * b + c; });
  }
  return false;
}

}  // namespace

bool decode_integer(Statement& statement, Type type) {
  if (type.kind == Type::kBits || type.bits == 8) return false;
  const bool is_sum = statement.is("add") || statement.is("sub");
  if (is_sum && type == Type{Type::kSigned, 32} && statement.take("sat")) {
    const auto sum = [](int32_t a, int32_t b, Mode mode) {
      using Limits = std::numeric_limits<int32_t>;
      const int64_t exact = mode.choice != 0 ? int64_t{a} - b : int64_t{a} + b;
      return static_cast<int32_t>(std::clamp<int64_t>(exact, Limits::min(), Limits::max()));
    };
    return emit_sparse(statement, sum, {.choice = statement.is("sub")});
  }
  return with_word(type, [&]<class T>(T) { return decode_wrapping<T>(statement); }) ||
         with_integer(type, [&]<class T>(T) { return decode_typed<T>(statement); });
}

}  // namespace rowjit::stand_in
