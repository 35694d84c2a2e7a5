#include "jit/cpu/vector/builder.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/dtypes.hpp"

namespace rowjit::jit::cpu {
namespace {

bool fits_immediate(std::int64_t value) { return std::in_range<std::int32_t>(value); }

std::int64_t fold(Op op, std::int64_t a, std::int64_t b) {
  switch (op) {
    case Op::kIntAdd:
      return a + b;
    case Op::kIntSub:
      return a - b;
    case Op::kIntMul:
      return a * b;
    case Op::kIntAnd:
      return a & b;
    case Op::kIntMin:
      return std::min(a, b);
    default:
      return a >> b;
  }
}

}  // namespace

Builder::Builder(const VectorTarget& target) : function_{.target = target} {
  constexpr std::size_t kUsualSize = 768;
  function_.code.reserve(kUsualSize);
  function_.registers.reserve(kUsualSize);
  function_.constants.reserve(32);
}

Reg Builder::fresh(Bank bank) {
  function_.registers.push_back({bank});
  return static_cast<Reg>(function_.registers.size()) - 1;
}

Reg Builder::emit(const Instruction& instruction) {
  function_.code.push_back(instruction);
  return instruction.result;
}

Int Builder::parameter(int number) {
  return Int::in(emit({.op = Op::kParameter, .result = fresh(Bank::kInt), .imm = number}));
}

Int Builder::load_int(Address from, DType dtype) {
  return Int::in(emit({.op = Op::kReload,
                       .bank = Bank::kInt,
                       .dtype = dtype,
                       .result = fresh(Bank::kInt),
                       .address = from}));
}

Reg Builder::in_register(Int value) { return value.known() ? variable(value).reg : value.reg; }

void Builder::set_last_source(Instruction& instruction, Int value) {
  if (value.known() && fits_immediate(value.value)) {
    instruction.imm = value.value;
  } else {
    instruction.sources[1] = in_register(value);
  }
}

Int Builder::arithmetic(Op op, Int a, Int b, Reg into) {
  if (a.known() && b.known()) return fold(op, a.value, b.value);
  if (a.known() && op != Op::kIntSub) std::swap(a, b);
  if (b.is(0) && (op == Op::kIntMul || op == Op::kIntAnd)) return 0;
  if (op == Op::kIntMul ? b.is(1) : b.is(0) && op != Op::kIntMin) return a;
  Instruction instruction = {.op = op, .sources = {in_register(a), kNoReg, kNoReg}};
  set_last_source(instruction, op == Op::kIntMin ? Int::in(in_register(b)) : b);
  instruction.result = into == kNoReg ? fresh(Bank::kInt) : into;
  return Int::in(emit(instruction));
}

Int Builder::divide(Int a, int divisor) {
  return arithmetic(Op::kIntShiftRight, a, std::countr_zero(static_cast<unsigned>(divisor)));
}

Int Builder::variable(Int initial) {
  const Int result = Int::in(fresh(Bank::kInt));
  set(result, initial);
  return result;
}

void Builder::set(Int variable, Int value) {
  if (!value.known()) return assign(variable.reg, value.reg);
  emit({.op = Op::kIntConstant, .result = variable.reg, .imm = value.value});
}

Address Builder::at(Address base, Int index, std::int64_t scale) {
  // Half the range of an offset is left for those that callers add.
  if (index.known() && fits_immediate((base.offset + index.value * scale) / 2 * 4))
    return base + index.value * scale;
  if (base.index != kNoReg) base = {pointer(base).reg};
  return {base.base, in_register(index), base.offset, static_cast<std::uint8_t>(scale)};
}

Int Builder::pointer(Address address, Reg into) {
  return Int::in(emit({.op = Op::kAddress,
                       .result = into == kNoReg ? fresh(Bank::kInt) : into,
                       .address = address}));
}

int Builder::constant_number(std::uint64_t bits) {
  if (!target().is_wide()) bits = static_cast<std::uint32_t>(bits);
  std::vector<std::uint64_t>& constants = function_.constants;
  const auto number = std::ranges::find(constants, bits) - constants.begin();
  if (number == std::ssize(constants)) constants.push_back(bits);
  return static_cast<int>(number);
}

std::uint64_t Builder::bits_of(double value) const {
  return target().is_wide() ? std::bit_cast<std::uint64_t>(value)
                            : std::bit_cast<std::uint32_t>(static_cast<float>(value));
}

Reg Builder::constant_bits(std::uint64_t bits) {
  const int number = constant_number(bits);
  if (hoisted_) {
    for (const Reg reg : *hoisted_) {
      if (function_.registers[reg].constant == number) return reg;
    }
  }
  const Reg reg = fresh(Bank::kVector);
  function_.registers[reg].constant = number;
  if (hoisted_) hoisted_->push_back(reg);
  return reg;
}

Instruction Builder::define_constant(Reg reg) const {
  return {.op = Op::kReload,
          .result = reg,
          .address = {.offset = function_.registers[reg].constant,
                      .space = Address::Space::kConstants}};
}

Reg Builder::shared_constant(double value, std::size_t uses) {
  if (target().broadcasts_operands) return constant(value);
  const Reg reg = fresh(Bank::kVector);
  function_.registers[reg].constant = constant_number(bits_of(value));
  return uses > 1 ? emit(define_constant(reg)) : reg;
}

void Builder::insert_hoisted(std::size_t position) {
  const std::vector<Reg> hoisted =
      std::exchange(hoisted_, std::nullopt).value_or(std::vector<Reg>());
  std::vector<Instruction>& code = function_.code;
  const auto first = code.insert(code.begin() + static_cast<std::ptrdiff_t>(position),
                                 hoisted.size(), Instruction());
  std::ranges::transform(hoisted, first, [&](Reg reg) { return define_constant(reg); });
}

bool Builder::is_one(const Vector& value) const {
  return !value.in_memory() && is_constant(value.reg) &&
         function_.constants[function_.registers[value.reg].constant] == bits_of(1);
}

bool Builder::is_zero(const Vector& value) const {
  return !value.in_memory() && is_constant(value.reg) &&
         function_.constants[function_.registers[value.reg].constant] == 0;
}

Reg Builder::apply(Op op, Vector a, Vector b, Vector c, Reg into) {
  // A guess that is still 1 leaves these behind. Dropping them changes no bit.
  if (op == Op::kFma && is_one(b)) return apply(Op::kAdd, a, c, {}, into);
  if ((op == Op::kMul || op == Op::kDiv) && into == kNoReg && is_one(b)) return in_register(a);
  // A blend competes with the multiplications, and these do not.
  if (op == Op::kSelect && !target().has_masks() && (is_zero(b) || is_zero(c)))
    return is_zero(c) ? apply(Op::kAnd, a, b, {}, into) : apply(Op::kAndNot, a, c, {}, into);

  if (target().is_wide() && !target().has_wide_integers &&
      (op == Op::kToFloat || op == Op::kLargerLanes || op == Op::kSmallerLanes)) {
    const Reg first = in_register(a);
    return spell_wide(op, first, in_register(b), into);
  }

  const Vector* from_memory = nullptr;
  const auto source = [&](const Vector& value, int i) {
    if (!value.in_memory()) return value.reg;
    if (from_memory != nullptr || (memory_sources(op) >> i & 1) == 0) return load(value.address);
    from_memory = &value;
    return kNoReg;
  };
  const std::array sources = {
      source(a, 0),
      op == Op::kMaskNot && !target().has_masks() ? constant_bits(~0ULL) : source(b, 1),
      source(c, 2)};
  const bool makes_mask = op == Op::kCompare || op == Op::kMaskAnd || op == Op::kMaskAndNot ||
                          op == Op::kMaskOr || op == Op::kMaskNot;
  const Reg result = into != kNoReg ? into : fresh(makes_mask ? mask_bank() : Bank::kVector);
  // Filled in place, since this makes most instructions.
  Instruction& instruction = function_.code.emplace_back();
  instruction.op = op;
  instruction.result = result;
  for (int i = 0; i < 3; ++i) instruction.sources[i] = sources[i];
  if (from_memory != nullptr) {
    instruction.from_memory =
        static_cast<std::int8_t>(from_memory == &a ? 0 : 1 + (from_memory == &c));
    instruction.address = from_memory->address;
  }
  return result;
}

Reg Builder::spell_wide(Op op, Reg a, Reg b, Reg into) {
  if (op != Op::kToFloat) {
    const Reg is_first = op == Op::kLargerLanes ? compare(Predicate::kGreaterLanes, a, b)
                                                : compare(Predicate::kGreaterLanes, b, a);
    return apply(Op::kSelect, is_first, a, b, into);
  }
  // Each half becomes the low bits of a float, whose upper bits are then subtracted.
  const Reg upper =
      apply(Op::kXor, apply_immediate(Op::kShiftRight, 32, a), constant(0x1p84 + 0x1p63));
  const Reg lower =
      apply(Op::kXor, apply(Op::kAnd, a, constant_bits(0xffffffff)), constant(0x1p52));
  return apply(Op::kAdd, apply(Op::kSub, upper, constant(0x1p84 + 0x1p63 + 0x1p52)), lower, {},
               into);
}

Reg Builder::apply_immediate(Op op, std::int64_t imm, Reg a, Reg b) {
  return emit({.op = op, .result = fresh(Bank::kVector), .sources = {a, b, kNoReg}, .imm = imm});
}

Reg Builder::apply_once(Op op, Reg a, Reg b) {
  if (op == Op::kDiv && is_one(b)) return a;
  return apply_immediate(op, target().divides_slowly ? 1 : 0, a, b);
}

Reg Builder::compare(Predicate predicate, Vector a, Vector b) {
  const Reg mask = apply(Op::kCompare, a, b);
  function_.code.back().imm = static_cast<std::int64_t>(predicate);
  return mask;
}

Reg Builder::zero_nans(Reg value, Reg mask) {
  // A nibble for each class of number, quiet NaNs first: 8 gives +0, and 0 changes nothing.
  return apply_immediate(Op::kFixUp, constant_number(8), value, mask);
}

Reg Builder::in_register(Vector value) {
  return value.in_memory() ? load(value.address) : value.reg;
}

Reg Builder::declare(Bank bank) { return emit({.op = Op::kDeclare, .result = fresh(bank)}); }

Reg Builder::variable_vector(Reg initial) {
  const Reg variable = fresh(function_.registers[initial].bank);
  assign(variable, initial);
  return variable;
}

void Builder::assign(Reg variable, Reg value) {
  emit({.op = Op::kMove,
        .bank = function_.registers[variable].bank,
        .result = variable,
        .sources = {value, kNoReg, kNoReg}});
}

Int Builder::any(Reg mask) {
  return Int::in(
      emit({.op = Op::kMaskBits, .result = fresh(Bank::kInt), .sources = {mask, kNoReg, kNoReg}}));
}

// For each mask of a 32-byte vector, where each of its words comes from.
const void* pack_orders(int lane_bytes) {
  constexpr auto kOrdersFor = []<int kWords>(std::integral_constant<int, kWords>) {
    std::array<std::array<std::int32_t, 8>, 1 << 8 / kWords> orders = {};
    for (std::size_t mask = 0; mask < orders.size(); ++mask) {
      for (int word = 0, next = 0; word < 8; ++word) {
        if ((mask >> word / kWords & 1) != 0) orders[mask][next++] = word;
      }
    }
    return orders;
  };
  alignas(32) static constexpr auto kNarrow = kOrdersFor(std::integral_constant<int, 1>());
  alignas(32) static constexpr auto kWide = kOrdersFor(std::integral_constant<int, 2>());
  return lane_bytes == 4 ? kNarrow.data() : kWide.data();
}

void Builder::append(Int end, Reg value, Reg mask, Int orders) {
  const Int bits = any(mask);
  if (!target().has_masks()) mask = load(at(orders, mul(bits, vector_bytes() / 8), 8));
  store(at(end), apply(Op::kPack, value, mask));
  const Int count = Int::in(emit({.op = Op::kIntCountBits,
                                  .result = fresh(Bank::kInt),
                                  .sources = {bits.reg, kNoReg, kNoReg}}));
  pointer(at(end, count, lane_bytes()), end.reg);
}

Lanes Builder::first_lanes(Int count) {
  if (count.is(width())) return all_lanes();
  const Reg temporary = target().has_masks() ? fresh(Bank::kInt) : kNoReg;
  return {count, emit({.op = Op::kFirstLanes,
                       .result = fresh(mask_bank()),
                       .sources = {count.reg, kNoReg, kNoReg},
                       .temporary = temporary,
                       .imm = count.value})};
}

Reg Builder::load(Address from, DType dtype, const Lanes& lanes) {
  // AVX2 has masked loads only for whole lanes, and a power of two is one plain load anyway.
  const bool plain =
      lanes.count.known() && std::has_single_bit(static_cast<std::uint64_t>(lanes.count.value));
  const bool masked = size_of(dtype) == lane_bytes() ? !plain : target().masks_any_access;
  return emit({.op = Op::kLoad,
               .dtype = dtype,
               .result = fresh(Bank::kVector),
               .sources = {masked ? lanes.mask : kNoReg, masked ? kNoReg : lanes.count.reg, kNoReg},
               .address = from,
               .imm = lanes.count.value});
}

Reg Builder::broadcast(Address from, DType dtype) {
  return emit(
      {.op = Op::kBroadcast, .dtype = dtype, .result = fresh(Bank::kVector), .address = from});
}

Reg Builder::as_float(DType dtype, Reg loaded) {
  return is_float(dtype) ? loaded : apply(Op::kToFloat, loaded);
}

Reg Builder::to_integer(DType dtype, Reg value) {
  const double limit = std::ldexp(1.0, 8 * static_cast<int>(size_of(dtype)) - 1);
  value = apply(Op::kSelect, compare(Predicate::kOrdered, value, value), value, constant(0));
  if (dtype == DType::i32 && !target().is_wide()) {
    // No f32 is the largest i32. What is out of range converts to the least.
    return apply(Op::kSelect, compare(Predicate::kLess, value, constant(limit)),
                 apply(Op::kToInteger, value), constant_bits(0x7fffffff));
  }
  value = apply(Op::kLarger, value, constant(-limit));
  return apply(Op::kToInteger, apply(Op::kSmaller, value, constant(limit - 1)));
}

Reg Builder::round_for(DType dtype, Reg value) {
  if (is_integer(dtype)) return to_integer(dtype, value);
  if (dtype != DType::bf16 || target().is_wide()) return value;
  // To the nearest, ties to even. A NaN is left alone, as the carry could make it a number.
  const Reg odd = apply(Op::kAnd, apply_immediate(Op::kShiftRight, 16, value), constant_bits(1));
  const Reg rounded = apply(Op::kAddLanes, apply(Op::kAddLanes, value, constant_bits(0x7fff)), odd);
  return apply(Op::kSelect, compare(Predicate::kEqual, value, value), rounded, value);
}

Reg Builder::pack_bf16(Reg first, Reg second) {
  // With the upper halves of both in one vector and the lower in another, each step rounds twice
  // as many elements.
  function_.packs_bf16 = true;
  const auto with_temporary = [&](Op op, Reg a, Reg b) {
    const Reg temporary = fresh(Bank::kVector);
    return emit({.op = op,
                 .result = fresh(Bank::kVector),
                 .sources = {a, b, kNoReg},
                 .temporary = temporary});
  };
  const Reg a = apply(Op::kSplitHalves, first), b = apply(Op::kSplitHalves, second);
  const Reg lower = apply_immediate(Op::kFoldLow, 1, a, b);
  const Reg upper = apply_immediate(Op::kFoldHigh, 1, a, b);
  return with_temporary(Op::kOrderHalves, with_temporary(Op::kRoundHalves, upper, lower), kNoReg);
}

void Builder::store(Address to, DType dtype, Reg value, const Lanes& lanes) {
  // AVX2 stores part of a vector piece by piece: its masked store is very slow on AMD.
  const bool masked = target().masks_any_access;
  const bool direct = size_of(dtype) == lane_bytes() && (masked || lanes.all());
  emit({.op = Op::kStore,
        .dtype = dtype,
        .sources = {value, masked ? lanes.mask : kNoReg, masked ? kNoReg : lanes.count.reg},
        .temporary = direct ? kNoReg : fresh(Bank::kVector),
        .address = to,
        .imm = lanes.count.value});
}

void Builder::stream(Address to, DType dtype, Reg value) {
  const bool whole = size_of(dtype) == lane_bytes();
  // A quarter of a vector is too little for such a store.
  if (!whole && 2 * size_of(dtype) != lane_bytes()) return store(to, dtype, value, all_lanes());
  emit({.op = Op::kStream,
        .dtype = dtype,
        .sources = {value, kNoReg, kNoReg},
        .temporary = whole ? kNoReg : fresh(Bank::kVector),
        .address = to});
}

std::optional<bool> Builder::decide(const Test& test) {
  if (!test.a.known() || !test.b.known()) return std::nullopt;
  const std::int64_t a = test.a.value, b = test.b.value;
  switch (test.condition) {
    case Condition::kEqual:
      return a == b;
    case Condition::kNotEqual:
      return a != b;
    case Condition::kLess:
      return a < b;
    case Condition::kGreaterEqual:
      return a >= b;
    case Condition::kUnsignedLess:
      return static_cast<std::uint64_t>(a) < static_cast<std::uint64_t>(b);
  }
  return std::nullopt;
}

void Builder::branch(Op op, const Test& test) {
  Instruction instruction = {
      .op = op, .condition = test.condition, .sources = {in_register(test.a), kNoReg, kNoReg}};
  set_last_source(instruction, test.b);
  emit(instruction);
}

}  // namespace rowjit::jit::cpu
