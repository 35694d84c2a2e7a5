// mov, selp, cvta and the comparisons.
#include "tests/support/stand_in/ptx/floats.hpp"
#include "tests/support/stand_in/ptx/lanewise.hpp"

namespace rowjit::stand_in {
namespace {

template <int words>
void select(Registers registers, const Instruction& instruction, Mask mask) {
  const Mask chosen = registers.predicate(instruction.in[2]);
  for (int word = 0; word < words; ++word) {
    const Word& a = registers[instruction.in[0] + word];
    const Word& b = registers[instruction.in[1] + word];
    Word result;
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t taken = -uint32_t{has_lane(chosen, lane)};
      result.lane[lane] = (a.lane[lane] & taken) | (b.lane[lane] & ~taken);
    }
    registers.write(instruction.out[0] + word, result, mask);
  }
}

void pack(Registers registers, const Instruction& instruction, Mask mask) {
  const int bits = instruction.mode.type.bits / instruction.in_count;
  const uint32_t kept = ~uint32_t{0} >> (32 - bits);
  Word result[2] = {};
  for (int i = 0; i < instruction.in_count; ++i) {
    const Word& part = registers[instruction.in[i]];
    for (int lane = 0; lane < kLanes; ++lane) {
      result[i * bits / 32].lane[lane] |= (part.lane[lane] & kept) << (i * bits % 32);
    }
  }
  registers.write(instruction.out[0], result[0], mask);
  if (instruction.mode.type.bits == 64) registers.write(instruction.out[0] + 1, result[1], mask);
}

void unpack(Registers registers, const Instruction& instruction, Mask mask) {
  const int bits = instruction.mode.type.bits / instruction.out_count;
  for (int i = 0; i < instruction.out_count; ++i) {
    const Word& whole = registers[instruction.in[0] + i * bits / 32];
    Word part;
    for (int lane = 0; lane < kLanes; ++lane) part.lane[lane] = whole.lane[lane] >> (i * bits % 32);
    registers.write(instruction.out[i], part, mask);
  }
}

bool decode_move(Statement& statement) {
  const Type type = statement.take_type();
  if (type.kind == Type::kPredicate) {
    emit_predicate_logic(statement, kTableA, statement.slot(0), {statement.predicate(1)});
    return true;
  }
  const std::vector<Slot>& out = statement.operand(0).parts;
  const std::vector<Slot>& in = statement.operand(1).parts;
  const std::size_t parts = out.size() * in.size();
  if (parts == 1) {
    return with_word(type,
                     [&]<class T>(T) { return emit_dense(statement, [](T a) { return a; }); });
  }
  statement.require(type.kind == Type::kBits && (parts == 2 || parts == 4) &&
                        (out.size() == 1 || in.size() == 1) && type.bits >= 8 * parts,
                    "vector");
  statement.check_width(out.size() == 1 ? out[0] : in[0], type.bits / 8);
  Instruction& instruction = statement.emit(Action::compute, out, in);
  instruction.run = out.size() == 1 ? pack : unpack;
  instruction.mode.type = type;
  return true;
}

bool decode_address_conversion(Statement& statement) {
  statement.require(statement.take_type().bits == 64, "type");
  const int space = statement.require_one_of({"global", "shared", "local", "param"}) + 1;
  const Mode mode{.choice = static_cast<uint8_t>(space)};
  if (statement.take("to")) {
    return emit_dense(
        statement, [](uint64_t a, Mode m) { return a - window_of(static_cast<Space>(m.choice)); },
        mode);
  }
  return emit_dense(
      statement, [](uint64_t a, Mode m) { return a + window_of(static_cast<Space>(m.choice)); },
      mode);
}

/// The bits of the choice say which outcomes are true: less, equal, greater, unordered.
template <class T>
void compare(Registers registers, const Instruction& instruction, Mask mask) {
  const Word* left = &registers[instruction.in[0]];
  const Word* right = &registers[instruction.in[1]];
  const Mode mode = instruction.mode;
  const uint32_t table = mode.choice;
  const Mask result = lanes_where([&](int lane) {
    T a = read_lane<T>(left, lane);
    T b = read_lane<T>(right, lane);
    if constexpr (std::is_floating_point_v<T>) {
      a = flush(a, mode);
      b = flush(b, mode);
    }
    const uint32_t ordered = (a < b ? 1 : 0) | (a == b ? 2 : 0) | (a > b ? 4 : 0);
    return ((ordered != 0 ? ordered : 8) & table) != 0;
  });
  registers.write_predicate(instruction.out[0], result, mask);
}

void emit_comparison(Statement& statement, Type type, Slot out) {
  Mode mode;
  Handler handler = nullptr;
  // In the order of their truth tables, from 1.
  if (type == kF32 || type == kF64) {
    mode.ftz = type == kF32 && statement.take("ftz");
    mode.choice = 1 + statement.require_one_of({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan",
                                                "ltu", "equ", "leu", "gtu", "neu", "geu"});
    handler = type == kF32 ? compare<float> : compare<double>;
  } else if (type.is_integer()) {
    const int index =
        statement.require_one_of({"lt", "eq", "le", "gt", "ne", "ge", "lo", "ls", "hi", "hs"});
    constexpr uint8_t kTables[] = {1, 2, 3, 4, 5, 6, 1, 3, 4, 6};
    statement.require(index < 6 || !type.is_signed(), "comparison");
    mode.choice = kTables[index];
    with_integer(type, [&]<class T>(T) {
      handler = compare<T>;
      return true;
    });
  }
  statement.require(handler != nullptr, "type");
  for (const int i : {1, 2}) statement.check_width(statement.slot(i), type.bits / 8);
  statement.emit(handler, out, {statement.slot(1), statement.slot(2)}, mode);
}

}  // namespace

void emit_select(Statement& statement, int bits, Slot out, const std::vector<Slot>& in) {
  for (const Slot slot : {out, in[0], in[1]}) statement.check_width(slot, bits / 8);
  statement.emit(bits == 64 ? select<2> : select<1>, out, in);
}

bool decode_movement(Statement& statement) {
  if (statement.is("mov")) return decode_move(statement);
  if (statement.is("cvta")) return decode_address_conversion(statement);
  if (!statement.is("selp")) return false;
  emit_select(statement, statement.take_type().bits, statement.slot(0),
              {statement.slot(1), statement.slot(2), statement.predicate(3)});
  return true;
}

bool decode_comparison(Statement& statement) {
  const bool to_value = statement.is("set");
  if (!to_value && !statement.is("setp")) return false;
  const Type result = to_value ? statement.take_type() : Type{};
  const Type type = statement.take_type();
  const std::optional<int> logic = statement.take_one_of({"and", "or", "xor"});
  const std::vector<Slot>& out = statement.operand(0).parts;
  statement.require(statement.size() == (logic ? 4 : 3) && out.size() <= 2, "number of operands");
  if (!to_value && !logic && out.size() == 1) {
    emit_comparison(statement, type, out[0]);
    return true;
  }

  Builder& builder = statement.builder();
  const Slot outcome = builder.make_register(Width::predicate);
  emit_comparison(statement, type, outcome);
  // A copy, since the first result may overwrite it.
  const Slot other = builder.make_register(Width::predicate);
  emit_predicate_logic(statement, kTableA, other,
                       {logic ? statement.predicate(3) : builder.constant(kAllLanes)});
  const auto table = [&](int a) {
    return static_cast<uint8_t>(logic == 1 ? a | kTableB : logic == 2 ? a ^ kTableB : a & kTableB);
  };
  emit_predicate_logic(statement, table(kTableA), to_value ? outcome : out[0], {outcome, other});
  if (to_value) {
    statement.require(result.bits == 32, "type");
    const uint32_t truth = result == kF32 ? std::bit_cast<uint32_t>(1.0F) : ~uint32_t{0};
    emit_select(statement, 32, statement.slot(0),
                {builder.constant(truth), builder.constant(0), outcome});
  } else if (out.size() == 2) {
    emit_predicate_logic(statement, table(~kTableA), out[1], {outcome, other});
  }
  return true;
}

}  // namespace rowjit::stand_in
