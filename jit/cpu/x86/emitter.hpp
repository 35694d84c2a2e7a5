// What the two emitters share: the frame, control flow, integers, and the instructions that are
// spelled alike in AVX2 and AVX-512. The calling convention is System V.
#pragma once

#include <xbyak/xbyak.h>

#include <cstring>
#include <memory>
#include <vector>

#include "jit/cpu/plan.hpp"
#include "jit/cpu/vector/vector_ir.hpp"

namespace rowjit::jit::cpu::x86 {

/// Xbyak writes here, so that it maps and protects no memory itself.
class CodeBuffer {
 protected:
  explicit CodeBuffer(const Function& function);

  std::size_t capacity_;
  std::unique_ptr<std::uint8_t[]> bytes_;  // NOLINT(*-avoid-c-arrays): left uninitialized
};

class Emitter : private CodeBuffer, protected Xbyak::CodeGenerator {
 public:
  explicit Emitter(const Function& function);

  FunctionCode append_to(std::vector<std::uint8_t>& code);

 protected:
  /// Writes the constants, which the code then finds through `constant`.
  virtual void emit_constants() = 0;
  /// A constant as the source of an arithmetic instruction.
  virtual Xbyak::Address constant(int number) = 0;
  /// Any vector or mask instruction that this class does not emit itself.
  virtual void emit_specific(const Instruction& instruction) = 0;

  [[nodiscard]] const Function& function() const { return function_; }
  [[nodiscard]] static Xbyak::Reg64 int_register(Reg reg);
  [[nodiscard]] Xbyak::Xmm vector(Reg reg) const {
    return Xbyak::Xmm(
        function_.target.isa == Isa::avx512 ? Xbyak::Operand::ZMM : Xbyak::Operand::YMM, reg);
  }
  /// Lanes are f64.
  [[nodiscard]] bool wide() const { return function_.target.is_wide(); }
  [[nodiscard]] int lane_bytes() const { return function_.target.lane_bytes(); }
  /// The part of a register that holds a vector of `dtype`, or its first 16 bytes.
  [[nodiscard]] Xbyak::Xmm packed(Reg reg, DType dtype) const;
  /// Makes lanes of elements that are smaller than one.
  void widen(Reg to, const Xbyak::Operand& from, DType dtype);
  /// A distance between lanes, in lanes of f32, as the shuffles of those need it.
  [[nodiscard]] int distance(const Instruction& shuffle) const;

  /// Xbyak would write them a byte at a time.
  void put(const void* data, std::size_t size) {
    const std::size_t start = getSize();
    setSize(start + size);
    std::memcpy(bytes_.get() + start, data, size);
  }
  Xbyak::Address memory(const Address& address, int offset = 0);
  /// What lies `offset` bytes into the constants.
  auto in_constants(int offset) { return rip + static_cast<const void*>(getCode() + offset); }

  /// Calls `use` with source `i`, which may be a register or memory.
  template <class Use>
  void with_source(const Instruction& instruction, int i, Use use) {
    if (instruction.from_memory == i) return use(memory(instruction.address));
    use(vector(instruction.sources[i]));
  }

  /// A jump forward, to where `land` is next called with the result. Xbyak's labels would cost more
  /// than the rest of a small kernel.
  std::size_t jump_unless(Condition condition);
  std::size_t jump();
  void land(std::size_t jump_end);

 private:
  void enter();
  void leave();
  void emit(const Instruction& instruction);
  void emit_control(const Instruction& instruction);
  void emit_int(const Instruction& instruction);
  void emit_arithmetic(const Instruction& instruction);
  void emit_fma(const Instruction& original);
  void broadcast(const Instruction& instruction);
  void emit_bf16_tables();
  void emit_bf16_step(const Instruction& instruction);
  void move(const Instruction& instruction);
  void load_vector(Reg to, const Address& from);

  const Function& function_;
  int bf16_tables_ = 0;            // Where they lie among the constants.
  std::vector<std::size_t> open_;  // The start of each open loop, or the jump of each open branch.
};

}  // namespace rowjit::jit::cpu::x86
