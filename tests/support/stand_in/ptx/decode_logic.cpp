// Logic, shifts and bit fields.
#include <algorithm>

#include "tests/support/stand_in/ptx/lanewise.hpp"

namespace rowjit::stand_in {
namespace {

uint32_t look_up(uint32_t table, uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    const uint32_t matches =
        ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
    result |= matches & -(table >> row & 1);
  }
  return result;
}

void predicate_logic(Registers registers, const Instruction& instruction, Mask mask) {
  const Mask a = registers.predicate(instruction.in[0]);
  const Mask b = registers.predicate(instruction.in[instruction.in_count - 1]);
  registers.write_predicate(instruction.out[0], look_up(instruction.mode.choice, a, b, 0), mask);
}

bool decode_predicate(Statement& statement) {
  if (statement.is("not")) {
    emit_predicate_logic(statement, static_cast<uint8_t>(~kTableA), statement.slot(0),
                         {statement.predicate(1)});
    return true;
  }
  uint8_t table = 0;
  if (statement.is("and")) table = kTableA & kTableB;
  if (statement.is("or")) table = kTableA | kTableB;
  if (statement.is("xor")) table = kTableA ^ kTableB;
  if (table == 0) return false;
  emit_predicate_logic(statement, table, statement.slot(0),
                       {statement.predicate(1), statement.predicate(2)});
  return true;
}

uint64_t low_bits(uint32_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

uint64_t extract_field(uint64_t a, uint32_t position, uint32_t length, Type type) {
  const uint32_t bits = type.bits;
  if (length == 0) return 0;
  const bool negative = type.is_signed() && (a >> (std::min(position + length, bits) - 1) & 1) != 0;
  const uint64_t inside = position < bits ? low_bits(std::min(length, bits - position)) : 0;
  return (a >> position % 64 & inside) | (negative ? ~inside : 0);
}

uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t selector = selectors >> 4 * i;
    const uint32_t byte = ((selector & 4) != 0 ? b : a) >> (selector & 3) * 8 & 0xff;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

template <class T>
bool decode_bitwise(Statement& statement, Type type) {
  constexpr uint32_t kBits = 8 * sizeof(T);
  const Mode mode{.type = type};
  if (statement.is("and")) return emit_dense(statement, [](T a, T b) -> T { return a & b; });
  if (statement.is("or")) return emit_dense(statement, [](T a, T b) -> T { return a | b; });
  if (statement.is("xor")) return emit_dense(statement, [](T a, T b) -> T { return a ^ b; });
  if (statement.is("not")) return emit_dense(statement, [](T a) -> T { return ~a; });
  if (statement.is("shl")) {
    return emit_dense(statement,
                      [](T a, uint32_t b) -> T { return a << (b % kBits) & -T{b < kBits}; });
  }
  if (statement.is("cnot")) {
    return emit_sparse(statement, [](T a, Mode m) -> T { return (a & m.type.mask()) == 0; }, mode);
  }
  if (type.bits == 16) return false;
  if (statement.is("popc")) return emit_sparse(statement, [](T a) { return std::popcount(a); });
  if (statement.is("clz")) return emit_sparse(statement, [](T a) { return std::countl_zero(a); });
  if (statement.is("brev")) {
    return emit_sparse(statement, [](T a) {
      T result = 0;
      for (uint32_t i = 0; i < kBits; ++i) result = result << 1 | (a >> i & 1);
      return result;
    });
  }
  if (statement.is("bfind")) {
    const auto find = [](T a, Mode m) -> uint32_t {
      const T bits = (a & m.type.sign()) != 0 ? ~a : a;
      if (bits == 0) return ~uint32_t{0};
      return m.choice != 0 ? std::countl_zero(bits) : kBits - 1 - std::countl_zero(bits);
    };
    return emit_sparse(statement, find, {.type = type, .choice = statement.take("shiftamt")});
  }
  if (statement.is("bfe")) {
    const auto extract = [](T a, uint8_t position, uint8_t length, Mode m) {
      return static_cast<T>(extract_field(a, position, length, m.type));
    };
    return emit_sparse(statement, extract, mode);
  }
  if (statement.is("bfi")) {
    return emit_sparse(statement, [](T a, T b, uint8_t position, uint8_t length) -> T {
      if (position >= kBits) return b;
      const auto field = static_cast<T>(low_bits(length) << position);
      return (b & ~field) | (a << position & field);
    });
  }
  return false;
}

bool decode_funnel_shift(Statement& statement) {
  const Mode mode{.saturate = statement.require_one_of({"wrap", "clamp"}) == 1,
                  .choice = static_cast<uint8_t>(statement.require_one_of({"r", "l"}))};
  const auto shift = [](uint32_t low, uint32_t high, uint32_t count, Mode m) {
    const uint32_t used = m.saturate ? std::min(count, 32U) : count % 32;
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >>
                                 (m.choice != 0 ? 32 - used : used));
  };
  return emit_dense(statement, shift, mode);
}

}  // namespace

void emit_predicate_logic(Statement& statement, uint8_t table, Slot out,
                          const std::vector<Slot>& in) {
  statement.emit(predicate_logic, out, in, {.choice = table});
}

bool decode_logic(Statement& statement, Type type) {
  if (type.kind == Type::kPredicate) return decode_predicate(statement);
  if (type.bits == 8) return false;
  if (statement.is("shr")) {
    return with_integer(type, [&]<class T>(T) {
      return emit_dense(statement, [](T a, uint32_t b) {
        constexpr uint32_t kLast = 8 * sizeof(T) - 1;
        const auto shifted = static_cast<T>(a >> std::min(b, kLast));
        return std::is_signed_v<T> || b <= kLast ? shifted : T{0};
      });
    });
  }
  if (type.bits == 32) {
    if (statement.is("shf")) return decode_funnel_shift(statement);
    if (statement.is("prmt")) {
      return emit_dense(statement,
                        [](uint32_t a, uint32_t b, uint32_t c) { return permute(a, b, c); });
    }
    if (statement.is("lop3")) {
      return emit_dense(statement, [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
        return look_up(table, a, b, c);
      });
    }
  }
  return with_word(type, [&]<class T>(T) { return decode_bitwise<T>(statement, type); });
}

}  // namespace rowjit::stand_in
