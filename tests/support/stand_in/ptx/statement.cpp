#include "tests/support/stand_in/ptx/statement.hpp"

#include <algorithm>

#include "tests/support/stand_in/ptx/lanewise.hpp"
#include "tests/support/stand_in/text.hpp"

namespace rowjit::stand_in {
namespace {

void fill_high_half(Registers registers, const Instruction& instruction, Mask mask) {
  const Word& low = registers[instruction.in[0]];
  const uint32_t fill = instruction.mode.choice != 0 ? ~uint32_t{0} : 0;
  Word high;
  for (int lane = 0; lane < kLanes; ++lane) high.lane[lane] = -(low.lane[lane] >> 31) & fill;
  registers.write(instruction.out[0] + 1, high, mask);
}

bool decode_arithmetic(Statement& statement) {
  if (statement.last_type().kind == Type::kNone) return false;
  const Type type = statement.take_type();
  if (type == kF32 || type == kF64) return decode_float(statement, type);
  if (type.pair) return decode_packed(statement, type);
  if (!type.is_integer() && type.kind != Type::kPredicate) return false;
  return decode_logic(statement, type) || (type.is_integer() && decode_integer(statement, type));
}

}  // namespace

Type type_named(std::string_view name) {
  if (name == "pred") return {Type::kPredicate, 1};
  if (name == "bf16" || name == "bf16x2") return {Type::kBrainFloat, 16, name.ends_with("x2")};
  if (name == "f16x2") return {Type::kFloat, 16, true};
  const std::size_t kind = name.empty() ? name.npos : std::string_view("busf").find(name[0]);
  if (kind == name.npos || name == "f8") return {};
  uint8_t bits = 8;
  for (const std::string_view digits : {"8", "16", "32", "64"}) {
    if (name.substr(1) == digits) return {static_cast<Type::Kind>(Type::kBits + kind), bits};
    bits *= 2;
  }
  return {};
}

Statement::Statement(Builder& builder, const Lexer& lexer, std::string_view mnemonic,
                     std::vector<Operand> operands, const Instruction& shape)
    : builder_(builder),
      lexer_(lexer),
      mnemonic_(mnemonic),
      opcode_(mnemonic.substr(0, mnemonic.find('.'))),
      operands_(std::move(operands)),
      shape_(shape) {
  for (std::size_t dot = opcode_.size(); dot < mnemonic.size();) {
    const std::string_view part = mnemonic.substr(dot + 1, mnemonic.find('.', dot + 1) - dot - 1);
    if (const Type type = type_named(part); type.kind != Type::kNone) {
      types_.push_back(type);
    } else {
      modifiers_.push_back(part);
    }
    dot += part.size() + 1;
  }
}

bool Statement::take(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

std::optional<int> Statement::take_one_of(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view& modifier : modifiers) {
    if (take(modifier)) return static_cast<int>(&modifier - modifiers.begin());
  }
  return std::nullopt;
}

int Statement::require_one_of(std::initializer_list<std::string_view> modifiers) {
  const std::optional<int> index = take_one_of(modifiers);
  require(index.has_value(), "form");
  return *index;
}

std::optional<Rounding> Statement::take_rounding() {
  const std::optional<int> index = take_one_of({"rn", "rz", "rm", "rp"});
  return index ? std::optional(static_cast<Rounding>(*index)) : std::nullopt;
}

Type Statement::take_type() {
  require(!types_.empty(), "type");
  const Type type = types_.front();
  types_.erase(types_.begin());
  return type;
}

const Operand& Statement::operand(std::size_t index) const {
  require(index < size(), "number of operands");
  return operands_[index];
}

Slot Statement::slot(std::size_t index) const {
  const Operand& found = operand(index);
  require(found.parts.size() == 1 && !found.is_address && !found.negated, "operand");
  return found.parts[0];
}

Slot Statement::predicate(std::size_t index) {
  const Operand& found = operand(index);
  Slot value = found.parts[0];
  if (value < 0) value = builder_.constant(builder_.constant_value(value) != 0 ? kAllLanes : 0);
  require(value < 0 || builder_.width(value) == Width::predicate, "operand");
  if (!found.negated) return value;
  const Slot inverse = builder_.make_register(Width::predicate);
  emit_predicate_logic(*this, static_cast<uint8_t>(~kTableA), inverse, {value});
  return inverse;
}

std::vector<Slot> Statement::slots_from(std::size_t first) const {
  std::vector<Slot> slots;
  for (std::size_t index = first; index < size(); ++index) slots.push_back(slot(index));
  return slots;
}

Instruction& Statement::emit(Action action, const std::vector<Slot>& out,
                             const std::vector<Slot>& in) {
  require(out.size() <= shape_.out.size() && in.size() <= shape_.in.size(), "number of operands");
  require(std::ranges::all_of(out, [](Slot slot) { return slot >= 0; }), "destination");
  Instruction& instruction = builder_.kernel().code.emplace_back(shape_);
  instruction.action = action;
  instruction.out_count = static_cast<uint8_t>(out.size());
  instruction.in_count = static_cast<uint8_t>(in.size());
  std::ranges::copy(out, instruction.out.begin());
  std::ranges::copy(in, instruction.in.begin());
  return instruction;
}

Instruction& Statement::emit(Handler handler, Slot out, const std::vector<Slot>& in, Mode mode) {
  Instruction& instruction = emit(Action::compute, {out}, in);
  instruction.run = handler;
  instruction.mode = mode;
  return instruction;
}

void Statement::check_width(Slot slot, std::size_t bytes) const {
  require(slot < 0 || builder_.width(slot) >= (bytes == 8 ? Width::wide : Width::narrow),
          "register width");
}

void Statement::extend_if_wide(Slot slot, bool is_signed) {
  if (builder_.width(slot) != Width::wide) return;
  emit(fill_high_half, slot, {slot}, {.choice = is_signed});
}

void Statement::require(bool condition, const char* what) const {
  if (!condition) refuse(what);
}

void Statement::refuse(std::string_view what) const {
  lexer_.refuse(join(what, " in ", mnemonic_));
}

void emit_checked(Statement& statement, Handler handler, const uint8_t* bytes, std::size_t operands,
                  Mode mode) {
  statement.require(statement.size() == operands + 1, "number of operands");
  for (std::size_t i = 0; i <= operands; ++i) statement.check_width(statement.slot(i), bytes[i]);
  statement.emit(handler, statement.slot(0), statement.slots_from(1), mode);
}

void Statement::decode() {
  const bool known = decode_movement(*this) || decode_access(*this) || decode_comparison(*this) ||
                     decode_conversion(*this) || decode_synchronization(*this) ||
                     decode_arithmetic(*this);
  require(known, "opcode or type");
  if (!modifiers_.empty()) refuse(join("modifier .", modifiers_[0]));
  require(types_.empty(), "type");
}

}  // namespace rowjit::stand_in
