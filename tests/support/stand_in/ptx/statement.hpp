// One PTX instruction on its way to being decoded. A decoder takes each modifier that it
// implements; one that is left over gets the module refused.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "tests/support/stand_in/ptx/builder.hpp"
#include "tests/support/stand_in/ptx/lexer.hpp"

namespace rowjit::stand_in {

/// Kind kNone if the name, without its dot, is not that of a type.
Type type_named(std::string_view name);

struct Operand {
  std::vector<Slot> parts;  ///< Several in {a, b} and in p|q.
  int64_t offset = 0;
  bool is_address = false;
  bool negated = false;
  Space space = Space::generic;  ///< Of the variable that it names, if it does.
};

class Statement {
 public:
  /// `shape` has the guard and the line numbers.
  Statement(Builder& builder, const Lexer& lexer, std::string_view mnemonic,
            std::vector<Operand> operands, const Instruction& shape);

  Builder& builder() const { return builder_; }
  bool is(std::string_view opcode) const { return opcode_ == opcode; }
  bool take(std::string_view modifier);
  /// The index of the one that is there.
  std::optional<int> take_one_of(std::initializer_list<std::string_view> modifiers);
  int require_one_of(std::initializer_list<std::string_view> modifiers);
  std::optional<Rounding> take_rounding();
  Type take_type();
  /// Kind kNone if none is left.
  Type last_type() const { return types_.empty() ? Type{} : types_.back(); }

  std::size_t size() const { return operands_.size(); }
  const Operand& operand(std::size_t index) const;
  /// Of an operand that is one register or constant.
  Slot slot(std::size_t index) const;
  /// Of a predicate, which may be negated or a literal.
  Slot predicate(std::size_t index);
  /// Of all operands from `first` on.
  std::vector<Slot> slots_from(std::size_t first) const;

  /// Valid until the next.
  Instruction& emit(Action action, const std::vector<Slot>& out, const std::vector<Slot>& in);
  Instruction& emit(Handler handler, Slot out, const std::vector<Slot>& in, Mode mode = {});
  /// Refuses a register that is too narrow for `bytes`.
  void check_width(Slot slot, std::size_t bytes) const;
  /// Fills the high half of a wide register to which a narrow value has been written.
  void extend_if_wide(Slot slot, bool is_signed);

  void require(bool condition, const char* what) const;
  /// Finds the decoder, and refuses what it leaves.
  void decode();

 private:
  [[noreturn]] void refuse(std::string_view what) const;

  Builder& builder_;
  const Lexer& lexer_;
  std::string_view mnemonic_;
  std::string_view opcode_;
  std::vector<std::string_view> modifiers_;
  std::vector<Type> types_;
  std::vector<Operand> operands_;
  Instruction shape_;
};

/// Each gives false, having done nothing, if the statement is not of its family.
bool decode_movement(Statement& statement);
bool decode_comparison(Statement& statement);
bool decode_conversion(Statement& statement);
bool decode_access(Statement& statement);
bool decode_synchronization(Statement& statement);
/// These give false if they do not know the opcode.
bool decode_logic(Statement& statement, Type type);
bool decode_integer(Statement& statement, Type type);
bool decode_float(Statement& statement, Type type);
bool decode_packed(Statement& statement, Type type);

/// d = the entry of an 8-bit truth table at (a, b, c), as in lop3, for predicates.
void emit_predicate_logic(Statement& statement, uint8_t table, Slot out,
                          const std::vector<Slot>& in);
constexpr uint8_t kTableA = 0xf0, kTableB = 0xcc;
void emit_select(Statement& statement, int bits, Slot out, const std::vector<Slot>& in);

}  // namespace rowjit::stand_in
