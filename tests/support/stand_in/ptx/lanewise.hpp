// Turns a function of one lane's operands into an instruction for a whole warp. The types of its
// parameters say how to read the registers; a last one of type Mode gets the modifiers.
#pragma once

#include <type_traits>
#include <utility>

#include "tests/support/stand_in/ptx/statement.hpp"

namespace rowjit::stand_in {

template <class Function, class Signature = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Result, class... Arguments>
struct Lanewise<Function, Result (Function::*)(Arguments...) const> {
  static constexpr std::size_t kOperands = (!std::is_same_v<Arguments, Mode> + ...);

  template <class T>
  [[gnu::always_inline]] static T argument(const Word* words, int lane, Mode mode) {
    if constexpr (std::is_same_v<T, Mode>) {
      return mode;
    } else {
      return read_lane<T>(words, lane);
    }
  }

  template <bool dense, std::size_t... index>
  [[gnu::always_inline]] static void apply(Registers registers, const Instruction& instruction,
                                           Mask mask, std::index_sequence<index...>) {
    const Word* const sources[] = {&registers[instruction.in[index]]...};
    const Mode mode = instruction.mode;
    const auto compute = [&](Word* result, int lane) {
      write_lane(result, lane, Function{}(argument<Arguments>(sources[index], lane, mode)...));
    };
    if constexpr (dense) {
      Word result[sizeof(Result) == 8 ? 2 : 1];
      for (int lane = 0; lane < kLanes; ++lane) compute(result, lane);
      registers.write(instruction.out[0], result[0], mask);
      if constexpr (sizeof(Result) == 8) registers.write(instruction.out[0] + 1, result[1], mask);
    } else {
      for_lanes(mask, [&](int lane) { compute(&registers.file[instruction.out[0]], lane); });
    }
  }

  template <bool dense>
  [[gnu::flatten]] static void run(Registers registers, const Instruction& instruction, Mask mask) {
    apply<dense>(registers, instruction, mask, std::index_sequence_for<Arguments...>{});
  }

  static constexpr uint8_t kBytes[] = {sizeof(Result), sizeof(Arguments)...};
};

/// `bytes` has the sizes of the result and of `operands` arguments, which are the statement's
/// operands in order.
void emit_checked(Statement& statement, Handler handler, const uint8_t* bytes, std::size_t operands,
                  Mode mode);

/// For cheap functions: all 32 lanes are computed, so it must take any bits without harm.
template <class Function>
bool emit_dense(Statement& statement, Function, Mode mode = {}) {
  using Shape = Lanewise<Function>;
  emit_checked(statement, Shape::template run<true>, Shape::kBytes, Shape::kOperands, mode);
  return true;
}

/// For functions that would not vectorize: only the active lanes are computed.
template <class Function>
bool emit_sparse(Statement& statement, Function, Mode mode = {}) {
  using Shape = Lanewise<Function>;
  emit_checked(statement, Shape::template run<false>, Shape::kBytes, Shape::kOperands, mode);
  return true;
}

/// Calls `decode` with a value of the C++ type that stands for an integer type of 16 bits or more.
template <class Decode>
bool with_integer(Type type, Decode decode) {
  switch (type.bits) {
    case 16:
      return type.is_signed() ? decode(int16_t{}) : decode(uint16_t{});
    case 32:
      return type.is_signed() ? decode(int32_t{}) : decode(uint32_t{});
    case 64:
      return type.is_signed() ? decode(int64_t{}) : decode(uint64_t{});
  }
  return false;
}

/// The same for operations whose low bits depend neither on the sign nor on higher bits.
template <class Decode>
bool with_word(Type type, Decode decode) {
  return type.bits == 64 ? decode(uint64_t{}) : decode(uint32_t{});
}

}  // namespace rowjit::stand_in
