#include "jit/cpu/x86/emitter.hpp"

#include <array>
#include <stdexcept>
#include <string>

#include "base/dtypes.hpp"
#include "jit/schedule/unsupported.hpp"

namespace rowjit::jit::cpu::x86 {
namespace {

using Xbyak::Operand;

// The parameters first, and those that must be saved last.
constexpr std::array<int, 15> kIntRegisters = {
    Operand::RDI, Operand::RSI, Operand::RAX, Operand::RCX, Operand::RDX,
    Operand::R8,  Operand::R9,  Operand::R10, Operand::R11, Operand::RBX,
    Operand::RBP, Operand::R12, Operand::R13, Operand::R14, Operand::R15};
constexpr int kFirstSaved = 9;
// Loops start on such a boundary if that takes no more padding than this.
constexpr std::size_t kLoopAlignment = 32, kMaxPadding = 15;

/// The low nibble of the opcode of the jump that is taken if `condition` holds.
int condition_code(Condition condition) {
  constexpr std::array<int, 5> kCodes = {0x4, 0x5, 0xc, 0xd, 0x2};
  return kCodes[static_cast<std::size_t>(condition)];
}

std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace

CodeBuffer::CodeBuffer(const Function& function)
    : capacity_(1024 + 32 * function.constants.size()) {
  // Only a load or store of some lanes, which can be a tree of branches, is longer than this.
  constexpr std::size_t kUsualBytes = 48, kTreeBytes = 384;
  for (const Instruction& instruction : function.code) {
    const bool moves = instruction.op == Op::kLoad || instruction.op == Op::kStore;
    const bool is_long = moves || instruction.op == Op::kRoundHalves;
    capacity_ += moves && instruction.imm == 0 ? kTreeBytes : (is_long ? 2 : 1) * kUsualBytes;
  }
  bytes_.reset(new std::uint8_t[capacity_]);
}

Emitter::Emitter(const Function& function)
    : CodeBuffer(function), CodeGenerator(capacity_, bytes_.get()), function_(function) {}

FunctionCode Emitter::append_to(std::vector<std::uint8_t>& code) {
  emit_constants();
  while (getSize() % kLineBytes != 0) dd(0);
  if (function_.packs_bf16) emit_bf16_tables();
  const std::size_t entry = getSize();
  enter();
  for (const Instruction& instruction : function_.code) emit(instruction);
  leave();
  const std::size_t start = round_up(code.size(), kLineBytes);
  code.resize(start);
  code.insert(code.end(), getCode(), getCurr());
  return {start, start + entry, code.size(), static_cast<std::size_t>(function_.frame_bytes)};
}

void Emitter::enter() {
  for (int reg = kFirstSaved; reg < function_.int_registers; ++reg) push(int_register(reg));
  const int frame = function_.frame_bytes;
  if (frame == 0) return;
  mov(rax, rsp);
  // One page at a time, so as not to step over the stack's guard.
  for (int left = frame + 8; left > 0; left -= kPageBytes) {
    sub(rsp, std::min(left, kPageBytes));
    if (left > kPageBytes) mov(ptr[rsp], rax);
  }
  and_(rsp, static_cast<std::uint32_t>(-kLineBytes));
  mov(ptr[rsp + frame], rax);
}

void Emitter::leave() {
  if (function_.frame_bytes > 0) mov(rsp, ptr[rsp + function_.frame_bytes]);
  for (int reg = function_.int_registers - 1; reg >= kFirstSaved; --reg) pop(int_register(reg));
  vzeroupper();
  ret();
}

Xbyak::Reg64 Emitter::int_register(Reg reg) { return Xbyak::Reg64(kIntRegisters[reg]); }

Xbyak::Address Emitter::memory(const Address& address, int offset) {
  if (address.space == Address::Space::kConstants) return constant(address.offset);
  offset += address.offset;
  if (address.space == Address::Space::kFrame) return ptr[rsp + offset];
  const Xbyak::RegExp base = int_register(address.base) + offset;
  if (address.index == kNoReg) return ptr[base];
  return ptr[base + int_register(address.index) * address.scale];
}

std::size_t Emitter::jump_unless(Condition condition) {
  db(0x0f);
  db(0x80 | (condition_code(condition) ^ 1));
  dd(0);
  return getSize();
}

std::size_t Emitter::jump() {
  db(0xe9);
  dd(0);
  return getSize();
}

void Emitter::land(std::size_t jump_end) { rewrite(jump_end - 4, getSize() - jump_end, 4); }

void Emitter::emit(const Instruction& instruction) {
  const Op op = instruction.op;
  if (op >= Op::kAdd && op <= Op::kToFloat) return emit_arithmetic(instruction);
  if (op >= Op::kIntConstant && op <= Op::kIntShiftRight) return emit_int(instruction);
  if (op >= Op::kLoop) return emit_control(instruction);
  if (op >= Op::kSplitHalves && op <= Op::kOrderHalves) return emit_bf16_step(instruction);
  switch (op) {
    case Op::kParameter:
      if (instruction.result != instruction.imm) {
        mov(int_register(instruction.result), int_register(static_cast<Reg>(instruction.imm)));
      }
      return;
    case Op::kDeclare:
      return;
    case Op::kMove:
    case Op::kReload:
    case Op::kSpill:
      return instruction.bank == Bank::kMask ? emit_specific(instruction) : move(instruction);
    case Op::kBroadcast:
      return broadcast(instruction);
    case Op::kRoundToHalf: {
      const Xbyak::Xmm half = packed(instruction.result, wide() ? DType::f32 : DType::f16);
      wide() ? vcvtpd2ps(half, vector(instruction.sources[0]))
             : vcvtps2ph(half, vector(instruction.sources[0]), 0);
      return widen(instruction.result, half, wide() ? DType::f32 : DType::f16);
    }
    case Op::kNarrowDoubles:
      return vcvtpd2ps(packed(instruction.result, DType::f16), vector(instruction.sources[0]));
    case Op::kJoinHalves: {
      const Reg to = instruction.result, low = instruction.sources[0];
      const Xbyak::Xmm high = packed(instruction.sources[1], DType::f16);
      return high.isYMM() ? vinsertf64x4(Xbyak::Zmm(to), Xbyak::Zmm(low), high, 1)
                          : vinsertf128(Xbyak::Ymm(to), Xbyak::Ymm(low), high, 1);
    }
    case Op::kPrefetch:
      return prefetcht0(memory(instruction.address));
    case Op::kFence:
      return sfence();
    default:
      return emit_specific(instruction);
  }
}

Xbyak::Xmm Emitter::packed(Reg reg, DType dtype) const {
  const std::int64_t bytes = function_.target.lanes * size_of(dtype);
  return Xbyak::Xmm(bytes > 32 ? Operand::ZMM : bytes > 16 ? Operand::YMM : Operand::XMM, reg);
}

void Emitter::widen(Reg to, const Operand& from, DType dtype) {
  const Xbyak::Xmm lanes = vector(to);
  if (dtype == DType::f16 || dtype == DType::bf16) {
    const Xbyak::Xmm floats = packed(to, DType::f32);
    dtype == DType::f16 ? vcvtph2ps(floats, from)
                        : (vpmovzxwd(floats, from), vpslld(floats, floats, 16));
    return wide() ? vcvtps2pd(lanes, floats) : void();
  }
  if (dtype_in_code(dtype, false, function_.target.lane) != dtype)
    unsupported("a vector of " + std::string(name_of(dtype)));
  if (dtype == DType::f32) return vcvtps2pd(lanes, from);
  if (dtype == DType::i32) return vpmovsxdq(lanes, from);
  if (dtype == DType::i8) return vpmovsxbd(lanes, from);
  wide() ? vpmovzxbq(lanes, from) : vpmovzxbd(lanes, from);
}

void Emitter::broadcast(const Instruction& instruction) {
  const DType dtype = instruction.dtype;
  const Xbyak::Address from = memory(instruction.address);
  const Xbyak::Xmm lanes = vector(instruction.result), to = packed(instruction.result, dtype);
  if (dtype == DType::bf16 && !wide()) return vpbroadcastw(lanes, from), vpslld(lanes, lanes, 16);
  const std::int64_t size = size_of(dtype);
  size == 8   ? vpbroadcastq(to, from)
  : size == 4 ? vbroadcastss(to, from)
  : size == 2 ? vpbroadcastw(to, from)
              : vpbroadcastb(to, from);
  if (size != lane_bytes()) widen(instruction.result, to, dtype);
}

int Emitter::distance(const Instruction& shuffle) const {
  // The fold of f32 at distance 1 moves pairs of lanes, which is what that of f64 needs.
  const bool same = !wide() || (shuffle.op != Op::kSwap && shuffle.imm == 1);
  return static_cast<int>(shuffle.imm) * (same ? 1 : 2);
}

// A line for each: the order of bytes in kSplitHalves, two constants of kRoundHalves, and the order
// of quadwords in kOrderHalves.
void Emitter::emit_bf16_tables() {
  using Line = std::array<std::uint64_t, 8>;
  constexpr std::uint64_t kLower = 0x0d0c090805040100, kUpper = 0x0f0e0b0a07060302;
  constexpr std::uint64_t kOnes = 0x0001000100010001, kBias = 0x7ffe * kOnes;
  static constexpr std::array<Line, 4> kTables = {{
      {kLower, kUpper, kLower, kUpper, kLower, kUpper, kLower, kUpper},
      {kOnes, kOnes, kOnes, kOnes, kOnes, kOnes, kOnes, kOnes},
      {kBias, kBias, kBias, kBias, kBias, kBias, kBias, kBias},
      {0, 2, 4, 6, 1, 3, 5, 7},
  }};
  bf16_tables_ = static_cast<int>(getSize());
  put(kTables.data(), sizeof kTables);
}

// AVX512_BF16 would round two vectors in 4 micro-ops, not 10 instructions, but it flushes
// subnormals.
void Emitter::emit_bf16_step(const Instruction& instruction) {
  const auto table = [&](int number) {
    return ptr[in_constants(bf16_tables_ + number * kLineBytes)];
  };
  const Xbyak::Xmm to = vector(instruction.result), a = vector(instruction.sources[0]);
  if (instruction.op == Op::kSplitHalves) return vpshufb(to, a, table(0));
  const Xbyak::Xmm temporary = vector(instruction.temporary);
  if (instruction.op == Op::kOrderHalves) {
    if (function_.target.isa == Isa::avx2) return vpermq(Xbyak::Ymm(to.getIdx()), a, 0xd8);
    vmovups(temporary, table(3));
    return vpermq(Xbyak::Zmm(to.getIdx()), Xbyak::Zmm(temporary.getIdx()), a);
  }
  // To the nearest, ties to even: the upper half gains 1 if (lower | upper & 1) > 0x8000.
  const Xbyak::Xmm lower = vector(instruction.sources[1]);
  if (function_.target.isa == Isa::avx2) {
    vandps(temporary, a, table(1));
    vorps(temporary, temporary, lower);
  } else {
    vmovaps(temporary, lower);
    vpternlogd(temporary, a, table(1), 0xf8);
  }
  vpavgw(temporary, temporary, table(2));
  vpsrlw(temporary, temporary, 15);
  // These keep the carry from making a number of the NaNs 0x7fff and 0xffff.
  vpaddsw(temporary, temporary, a);
  vpmaxuw(to, temporary, a);
}

void Emitter::load_vector(Reg to, const Address& from) {
  if (from.space == Address::Space::kConstants && function_.target.isa == Isa::avx512) {
    const Xbyak::Address constant = ptr[in_constants(lane_bytes() * from.offset)];
    return wide() ? vpbroadcastq(vector(to), constant) : vbroadcastss(vector(to), constant);
  }
  vmovups(vector(to), memory(from));
}

void Emitter::move(const Instruction& instruction) {
  const Reg to = instruction.result, from = instruction.sources[0];
  if (instruction.bank == Bank::kInt) {
    if (instruction.op == Op::kMove) return mov(int_register(to), int_register(from));
    if (instruction.dtype == DType::i32) {
      return movsxd(int_register(to), dword[memory(instruction.address).getRegExp()]);
    }
    if (instruction.op == Op::kReload) return mov(int_register(to), memory(instruction.address));
    return mov(memory(instruction.address), int_register(from));
  }
  if (instruction.op == Op::kMove) return vmovaps(vector(to), vector(from));
  if (instruction.op == Op::kReload) return load_vector(to, instruction.address);
  vmovups(memory(instruction.address), vector(from));
}

void Emitter::emit_control(const Instruction& instruction) {
  if (instruction.op == Op::kLoop) {
    const std::size_t padding = round_up(getSize(), kLoopAlignment) - getSize();
    if (instruction.imm > 1 && padding <= kMaxPadding) nop(padding);
    return open_.push_back(getSize());
  }
  if (instruction.op == Op::kElse) {
    const std::size_t past_else = jump();
    land(open_.back());
    open_.back() = past_else;
    return;
  }
  if (instruction.op == Op::kEnd) {
    land(open_.back());
    return open_.pop_back();
  }
  const Xbyak::Reg64 a = int_register(instruction.sources[0]);
  if (instruction.sources[1] == kNoReg) {
    cmp(a, static_cast<std::uint32_t>(instruction.imm));
  } else {
    cmp(a, int_register(instruction.sources[1]));
  }
  if (instruction.op != Op::kRepeatIf) return open_.push_back(jump_unless(instruction.condition));
  db(0x0f);
  db(0x80 | condition_code(instruction.condition));
  dd(static_cast<std::uint32_t>(open_.back() - (getSize() + 4)));
  open_.pop_back();
}

void Emitter::emit_int(const Instruction& instruction) {
  const Op op = instruction.op;
  const Xbyak::Reg64 to = int_register(instruction.result);
  if (op == Op::kIntConstant) return mov(to, instruction.imm);
  if (op == Op::kAddress) return lea(to, memory(instruction.address));
  Xbyak::Reg64 a = int_register(instruction.sources[0]);
  if (op == Op::kIntCountBits) return popcnt(to, a);
  if (instruction.sources[1] == kNoReg) {
    const int imm = static_cast<int>(instruction.imm);
    if (op == Op::kIntMul) return imul(to, a, imm);
    if (op == Op::kIntAdd && to != a) return lea(to, ptr[a + imm]);
    if (to != a) mov(to, a);
    if (op == Op::kIntAdd) return add(to, imm);
    if (op == Op::kIntSub) return sub(to, imm);
    return op == Op::kIntAnd ? and_(to, imm) : sar(to, imm);
  }
  Xbyak::Reg64 b = int_register(instruction.sources[1]);
  if (op == Op::kIntAdd && to != a) return lea(to, ptr[a + b]);
  if (to == b && to != a) {
    std::swap(a, b);
    if (op == Op::kIntSub) return neg(to), add(to, b);
  }
  if (to != a) mov(to, a);
  if (op == Op::kIntAdd) return add(to, b);
  if (op == Op::kIntSub) return sub(to, b);
  if (op == Op::kIntMul) return imul(to, b);
  if (op == Op::kIntAnd) return and_(to, b);
  cmp(to, b);
  cmovg(to, b);
}

void Emitter::emit_arithmetic(const Instruction& instruction) {
  if (instruction.op == Op::kFma) return emit_fma(instruction);
  const Xbyak::Xmm to = vector(instruction.result);
  // Only an instruction that commutes has its first source in memory.
  const int first = instruction.from_memory == 0 ? 1 : 0;
  const Xbyak::Xmm a = vector(instruction.sources[first]);
  const auto shift = static_cast<std::uint8_t>(instruction.imm);
  if ((instruction.op == Op::kSqrt || instruction.op == Op::kDiv) && instruction.imm == 1 &&
      instruction.from_memory < 0) {
    // The divider takes a quarter of the time over 16 bytes.
    const Xbyak::Xmm few(to.getIdx()), first_few(a.getIdx());
    if (instruction.op == Op::kSqrt) {
      wide() ? vsqrtpd(few, first_few) : vsqrtps(few, first_few);
    } else {
      const Xbyak::Xmm second_few(instruction.sources[1]);
      wide() ? vdivpd(few, first_few, second_few) : vdivps(few, first_few, second_few);
    }
    return wide() ? vpbroadcastq(to, few) : vbroadcastss(to, few);
  }
  if (instruction.op == Op::kSqrt) return wide() ? vsqrtpd(to, a) : vsqrtps(to, a);
  if (instruction.op == Op::kShiftLeft) return wide() ? vpsllq(to, a, shift) : vpslld(to, a, shift);
  if (instruction.op == Op::kShiftRight)
    return wide() ? vpsrlq(to, a, shift) : vpsrad(to, a, shift);
  if (instruction.op == Op::kToFloat) return wide() ? vcvtqq2pd(to, a) : vcvtdq2ps(to, a);
  if (instruction.op == Op::kToInteger)
    return wide() ? vcvttpd2dq(packed(instruction.result, DType::i32), a) : vcvttps2dq(to, a);
  with_source(instruction, 1 - first, [&](const Operand& b) {
    switch (instruction.op) {
      case Op::kAdd:
        return wide() ? vaddpd(to, a, b) : vaddps(to, a, b);
      case Op::kSub:
        return wide() ? vsubpd(to, a, b) : vsubps(to, a, b);
      case Op::kMul:
        return wide() ? vmulpd(to, a, b) : vmulps(to, a, b);
      case Op::kDiv:
        return wide() ? vdivpd(to, a, b) : vdivps(to, a, b);
      case Op::kLarger:
        return wide() ? vmaxpd(to, a, b) : vmaxps(to, a, b);
      case Op::kSmaller:
        return wide() ? vminpd(to, a, b) : vminps(to, a, b);
      case Op::kScale:
        return wide() ? vscalefpd(to, a, b) : vscalefps(to, a, b);
      case Op::kAnd:
        return wide() ? vandpd(to, a, b) : vandps(to, a, b);
      case Op::kAndNot:
        return wide() ? vandnpd(to, a, b) : vandnps(to, a, b);
      case Op::kXor:
        return wide() ? vxorpd(to, a, b) : vxorps(to, a, b);
      case Op::kLargerLanes:
        return wide() ? vpmaxsq(to, a, b) : vpmaxsd(to, a, b);
      case Op::kSmallerLanes:
        return wide() ? vpminsq(to, a, b) : vpminsd(to, a, b);
      case Op::kAddLanes:
        return wide() ? vpaddq(to, a, b) : vpaddd(to, a, b);
      case Op::kSubLanes:
        return wide() ? vpsubq(to, a, b) : vpsubd(to, a, b);
      default:
        throw std::logic_error("an arithmetic instruction has no encoding");
    }
  });
}

// An FMA overwrites one of its sources, and only its last may be in memory.
void Emitter::emit_fma(const Instruction& original) {
  Instruction fma = original;
  const Reg result = fma.result;
  auto& [a, b, c] = fma.sources;
  if (fma.from_memory == 0 || (fma.from_memory != 1 && b == result)) {
    std::swap(a, b);
    if (fma.from_memory == 0) fma.from_memory = 1;
  }
  const Xbyak::Xmm to = vector(result);
  if (a != result && c != result) {
    if (fma.from_memory == 2) {
      load_vector(result, fma.address);
      fma.from_memory = -1;
    } else {
      vmovaps(to, vector(c));
    }
    c = result;
  }
  if (c == result)
    return with_source(fma, 1, [&](const Operand& x) {
      wide() ? vfmadd231pd(to, vector(a), x) : vfmadd231ps(to, vector(a), x);
    });
  if (fma.from_memory == 1) {
    const Xbyak::Address x = memory(fma.address);
    return wide() ? vfmadd132pd(to, vector(c), x) : vfmadd132ps(to, vector(c), x);
  }
  with_source(fma, 2, [&](const Operand& x) {
    wide() ? vfmadd213pd(to, vector(b), x) : vfmadd213ps(to, vector(b), x);
  });
}

}  // namespace rowjit::jit::cpu::x86
