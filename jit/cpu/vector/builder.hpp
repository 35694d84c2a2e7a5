// Builds the vector IR. Integers fold when they are known, so the code that emits a class kernel
// emits an exact one too.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "jit/cpu/vector/vector_ir.hpp"
#include "jit/layout.hpp"

namespace rowjit::jit::cpu {

/// An integer or a pointer, known now or held in a register.
struct Int {
  Int(std::int64_t number = 0) : value(number) {}
  static Int in(Reg reg) {
    Int result;
    result.reg = reg;
    return result;
  }
  [[nodiscard]] bool known() const { return reg == kNoReg; }
  [[nodiscard]] bool is(std::int64_t number) const { return known() && value == number; }

  Reg reg = kNoReg;
  std::int64_t value = 0;
};

/// A vector in a register, or a whole one that is still in memory.
struct Vector {
  Vector(Reg held = kNoReg) : reg(held) {}
  Vector(Address place) : address(place) {}
  [[nodiscard]] bool in_memory() const { return address.base != kNoReg; }

  Reg reg = kNoReg;
  Address address;
};

/// The first `count` lanes of a vector. `mask` is left out when that is all of them.
struct Lanes {
  Int count;
  Reg mask = kNoReg;

  [[nodiscard]] bool all() const { return mask == kNoReg; }
};

struct Test {
  Int a;
  Condition condition;
  Int b;
};

/// A table for Builder::append, for lanes of so many bytes.
const void* pack_orders(int lane_bytes);

class Builder {
 public:
  explicit Builder(const VectorTarget& target);

  [[nodiscard]] const VectorTarget& target() const { return function_.target; }
  [[nodiscard]] int width() const { return target().lanes; }
  [[nodiscard]] int vector_bytes() const { return lane_bytes() * width(); }
  [[nodiscard]] DType lane() const { return target().lane; }
  [[nodiscard]] int lane_bytes() const { return target().lane_bytes(); }
  Function release() { return std::move(function_); }

  /// Both must come first, in order.
  Int parameter(int number);
  Int load_int(Address from, DType dtype = DType::i64);
  void store_int(Address to, Int value) {
    emit({.op = Op::kSpill,
          .bank = Bank::kInt,
          .sources = {in_register(value), kNoReg, kNoReg},
          .address = to});
  }
  Int add(Int a, Int b) { return arithmetic(Op::kIntAdd, a, b); }
  Int sub(Int a, Int b) { return arithmetic(Op::kIntSub, a, b); }
  Int mul(Int a, Int b) { return arithmetic(Op::kIntMul, a, b); }
  Int min(Int a, Int b) { return arithmetic(Op::kIntMin, a, b); }
  Int max(Int a, Int b) { return sub(add(a, b), min(a, b)); }
  Int bit_and(Int a, Int b) { return arithmetic(Op::kIntAnd, a, b); }
  /// `divisor` is a power of two.
  Int divide(Int a, int divisor);
  /// An integer that `set` and `advance` may change.
  Int variable(Int initial);
  void set(Int variable, Int value);
  /// `step` is not 0.
  void advance(Int variable, Int step) { arithmetic(Op::kIntAdd, variable, step, variable.reg); }
  /// base + index * scale, where scale is 1, 2, 4 or 8.
  Address at(Address base, Int index, std::int64_t scale = 1);
  Address at(Int base, Int index = 0, std::int64_t scale = 1) {
    return at(Address{base.reg}, index, scale);
  }
  /// The address itself.
  Int pointer(Address address, Reg into = kNoReg);

  /// Rounded to a lane.
  Reg constant(double value) { return constant_bits(bits_of(value)); }
  [[nodiscard]] std::uint64_t bits_of(double value) const;
  /// Those that fit in a lane.
  Reg constant_bits(std::uint64_t bits);
  [[nodiscard]] bool is_constant(Reg reg) const { return function_.registers[reg].constant >= 0; }
  /// A constant that `uses` neighbouring instructions share, in a loop that is short of registers.
  Reg shared_constant(double value, std::size_t uses);
  /// Constants asked for during `body` are loaded ahead of it, and not read at each use.
  template <class Body>
  void hoisting_constants(Body body) {
    if (hoisted_) return body();
    const std::size_t start = function_.code.size();
    hoisted_.emplace();
    body();
    insert_hoisted(start);
  }

  /// `into` is a variable that takes the result, or kNoReg for a new register.
  Reg apply(Op op, Vector a, Vector b = {}, Vector c = {}, Reg into = kNoReg);
  Reg apply_immediate(Op op, std::int64_t imm, Reg a, Reg b = kNoReg);
  /// kDiv or kSqrt of vectors whose lanes are all equal.
  Reg apply_once(Op op, Reg a, Reg b = kNoReg);
  /// Its low bits in every lane.
  Reg splat(Int value) {
    return value.known() ? constant_bits(static_cast<std::uint64_t>(value.value))
                         : apply(Op::kSplat, value.reg);
  }
  Reg compare(Predicate predicate, Vector a, Vector b);
  /// Makes 0 of the quiet NaNs in the lanes of `mask`; AVX-512 only.
  Reg zero_nans(Reg value, Reg mask);
  Reg in_register(Vector value);
  /// A register that `assign` may change; undefined until it does.
  Reg declare(Bank bank = Bank::kVector);
  Reg variable_vector(Reg initial);
  void assign(Reg variable, Reg value);
  [[nodiscard]] Bank mask_bank() const {
    return target().has_masks() ? Bank::kMask : Bank::kVector;
  }
  /// Not zero if any lane of the mask is set.
  Int any(Reg mask);

  [[nodiscard]] Lanes all_lanes() const { return {width()}; }
  /// `count` is from 1 to the width.
  Lanes first_lanes(Int count);
  Reg load(Address from, DType dtype, const Lanes& lanes);
  Reg load(Address from) { return load(from, lane(), all_lanes()); }
  Reg broadcast(Address from, DType dtype);
  Reg broadcast(Address from) { return broadcast(from, lane()); }
  /// Makes floats of what `load` or `broadcast` gave for `dtype`.
  Reg as_float(DType dtype, Reg loaded);
  /// Rounds as `store` and `stream` expect it for `dtype`. To an integer, as ir::Opcode::kStore.
  Reg round_for(DType dtype, Reg value);
  /// Rounds both to bf16, in one vector that is stored as if it were of f32.
  Reg pack_bf16(Reg first, Reg second);
  void store(Address to, DType dtype, Reg value, const Lanes& lanes);
  void store(Address to, Reg value) { store(to, lane(), value, all_lanes()); }
  /// Stores the lanes of the mask side by side at `end`, and advances that. It writes a whole
  /// vector. `orders` is what pack_orders gives.
  void append(Int end, Reg value, Reg mask, Int orders);
  /// Past the cache. `to` is aligned to what is stored.
  void stream(Address to, DType dtype, Reg value);
  void prefetch(Address address) { emit({.op = Op::kPrefetch, .address = address}); }
  void fence() { emit({.op = Op::kFence}); }

  /// Runs `body` at least once, and again while the Test that it returns holds.
  template <class Body>
  void loop(Body body, int turns = kUsualTurns) {
    emit({.op = Op::kLoop, .imm = turns});
    branch(Op::kRepeatIf, body());
  }

  /// Calls body(i) for i = begin, begin + step, ... below `end`. `begin` must be below `end`.
  template <class Body>
  void count(Int begin, Int end, std::int64_t step, Body body, int turns = kUsualTurns) {
    if (begin.known() && end.known() && begin.value + step >= end.value) return body(begin);
    const Int i = variable(begin);
    loop(
        [&] {
          body(i);
          advance(i, step);
          return Test{i, Condition::kLess, end};
        },
        turns);
  }

  template <class Then>
  void when(const Test& test, Then then, Op kind = Op::kIf) {
    if (const std::optional<bool> outcome = decide(test)) return *outcome ? then() : void();
    branch(kind, test);
    then();
    emit({.op = Op::kEnd});
  }

  /// The same in two parts, for branches that nest too deeply to recurse.
  void begin_when(const Test& test) { branch(Op::kIf, test); }
  void end_when() { emit({.op = Op::kEnd}); }

  template <class Then, class Otherwise>
  void either(const Test& test, Then then, Otherwise otherwise) {
    branch(Op::kIf, test);
    then();
    emit({.op = Op::kElse});
    otherwise();
    emit({.op = Op::kEnd});
  }

 private:
  static constexpr int kUsualTurns = 8;

  static std::optional<bool> decide(const Test& test);
  Reg fresh(Bank bank);
  Reg emit(const Instruction& instruction);
  Reg in_register(Int value);
  Int arithmetic(Op op, Int a, Int b, Reg into = kNoReg);
  void set_last_source(Instruction& instruction, Int value);
  void branch(Op op, const Test& test);
  int constant_number(std::uint64_t bits);
  Reg to_integer(DType dtype, Reg value);
  /// For a target that has no such instruction on lanes of i64.
  Reg spell_wide(Op op, Reg a, Reg b, Reg into);
  [[nodiscard]] Instruction define_constant(Reg reg) const;
  [[nodiscard]] bool is_one(const Vector& value) const;
  [[nodiscard]] bool is_zero(const Vector& value) const;  // Not -0.
  void insert_hoisted(std::size_t position);

  Function function_;
  std::optional<std::vector<Reg>> hoisted_;
};

}  // namespace rowjit::jit::cpu
