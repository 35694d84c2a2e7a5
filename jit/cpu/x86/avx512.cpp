// AVX-512 F, DQ, BW and VL. Tails use opmasks, and constants are broadcast from 4 bytes each.
#include "jit/cpu/x86/emit.hpp"
#include "jit/cpu/x86/emitter.hpp"

namespace rowjit::jit::cpu::x86 {
namespace {

using Xbyak::Operand;
using Xbyak::Opmask;
using Xbyak::Xmm;
using Xbyak::Ymm;
using Xbyak::Zmm;

/// k0 means no mask at all, and so stands for kNoReg.
Opmask mask(Reg reg) { return Opmask(reg + 1); }

/// The part of a register that holds so many bytes; 0 is any number. An access is slow if it spans
/// two lines, even with masked lanes alone.
Xmm shortest(Reg reg, std::int64_t bytes) {
  return Xmm(bytes == 0 || bytes > 32 ? Operand::ZMM
             : bytes > 16             ? Operand::YMM
                                      : Operand::XMM,
             reg);
}

class Avx512 final : public Emitter {
 public:
  using Emitter::Emitter;

 private:
  void emit_constants() override {
    for (const std::uint32_t bits : function().constants) dd(bits);
    dq(0x0706050403020100);  // The numbers of the lanes.
    dq(0x0f0e0d0c0b0a0908);
  }

  Xbyak::Address constant(int number) override { return ptr_b[in_constants(4 * number)]; }

  void emit_specific(const Instruction& in) override {
    const auto [a, b, c] = in.sources;
    switch (in.op) {
      case Op::kLoad:
        return load(in);
      case Op::kStore:
        return store(in);
      case Op::kStream:
        return stream(in);
      case Op::kBroadcast:
        return broadcast(in);
      case Op::kSplat:
        return vpbroadcastd(Zmm(in.result), int_register(a).cvt32());
      case Op::kLaneNumbers:
        vpmovzxbd(Zmm(in.result),
                  ptr[in_constants(4 * static_cast<int>(function().constants.size()))]);
        return vcvtdq2ps(Zmm(in.result), Zmm(in.result));
      case Op::kRoundToWhole:
        return vrndscaleps(Zmm(in.result), Zmm(a), static_cast<std::uint8_t>(in.imm));
      case Op::kRoundToHalf:
        vcvtps2ph(Ymm(in.result), Zmm(a), 0);
        return vcvtph2ps(Zmm(in.result), Ymm(in.result));
      case Op::kFixUp:
        if (in.result != a) vmovaps(Zmm(in.result), Zmm(a));
        return vfixupimmps(Zmm(in.result) | mask(b), Zmm(a), constant(static_cast<int>(in.imm)), 0);
      case Op::kSwap:
      case Op::kFoldLow:
      case Op::kFoldHigh:
        return shuffle(in);
      case Op::kFirstLanes:
        return first_lanes(in);
      case Op::kCompare:
        return with_source(in, 1, [&](const Operand& x) {
          if (static_cast<Predicate>(in.imm) == Predicate::kGreaterLanes)
            return vpcmpgtd(mask(in.result), Zmm(in.sources[0]), x);
          vcmpps(mask(in.result), Zmm(in.sources[0]), x, in.imm);
        });
      case Op::kSelect:
        return with_source(in, 1, [&](const Operand& x) {
          vblendmps(Zmm(in.result) | mask(in.sources[0]), Zmm(in.sources[2]), x);
        });
      case Op::kMaskAnd:
        return kandw(mask(in.result), mask(a), mask(b));
      case Op::kMaskOr:
        return korw(mask(in.result), mask(a), mask(b));
      case Op::kMaskNot:
        return knotw(mask(in.result), mask(a));
      case Op::kMaskBits:
        return kmovw(int_register(in.result).cvt32(), mask(a));
      case Op::kMove:
        return kmovw(mask(in.result), mask(a));
      case Op::kReload:
        return kmovw(mask(in.result), memory(in.address));
      default:  // kSpill
        return kmovw(memory(in.address), mask(a));
    }
  }

  void first_lanes(const Instruction& in) {
    const Xbyak::Reg32 bits = int_register(in.temporary).cvt32();
    if (in.sources[0] == kNoReg) {
      mov(bits, (1U << in.imm) - 1);
    } else {
      mov(bits, ~0U);
      bzhi(bits, bits, int_register(in.sources[0]).cvt32());
    }
    kmovw(mask(in.result), bits);
  }

  void shuffle(const Instruction& in) {
    const Zmm to(in.result), a(in.sources[0]);
    if (in.op == Op::kSwap) {
      const int order = in.imm == 2 || in.imm == 8 ? 0x4e : 0xb1;
      return in.imm < 4 ? vshufps(to, a, a, order) : vshuff32x4(to, a, a, order);
    }
    const Zmm b(in.sources[1]);
    const bool low = in.op == Op::kFoldLow;
    if (in.imm == 2) return low ? vunpcklps(to, a, b) : vunpckhps(to, a, b);
    if (in.imm == 1) return vshufps(to, a, b, low ? 0x44 : 0xee);
    // The step at distance 4 packs its results, so the partners at distance 8 are neighbours too.
    vshuff32x4(to, a, b, low ? 0x88 : 0xdd);
  }

  void widen(const Zmm& to, const Operand& narrow, DType dtype) {
    switch (narrow_type(dtype)) {
      case NarrowType::kF16:
        return vcvtph2ps(to, narrow);
      case NarrowType::kBool:
        return vpmovzxbd(to, narrow);
      case NarrowType::kBf16:
        vpmovzxwd(to, narrow);
        return vpslld(to, to, 16);
    }
  }

  void load(const Instruction& in) {
    const Zmm to(in.result);
    const Xbyak::Address from = memory(in.address);
    if (in.dtype == DType::f32) {
      if (in.imm == 1) return vmovss(Xmm(in.result), from);
      if (in.imm == 2) return vmovsd(Xmm(in.result), from);
      const Xmm part = shortest(in.result, 4 * in.imm);
      return vmovups(in.sources[0] == kNoReg ? part : part | mask(in.sources[0]) | T_z, from);
    }
    if (in.sources[0] == kNoReg) return widen(to, from, in.dtype);
    if (in.dtype == DType::boolean) {
      vmovdqu8(Xmm(in.result) | mask(in.sources[0]) | T_z, from);
      return widen(to, Xmm(in.result), in.dtype);
    }
    vmovdqu16(Ymm(in.result) | mask(in.sources[0]) | T_z, from);
    widen(to, Ymm(in.result), in.dtype);
  }

  void broadcast(const Instruction& in) {
    const Zmm to(in.result);
    if (in.dtype == DType::f32) return vbroadcastss(to, memory(in.address));
    switch (narrow_type(in.dtype)) {
      case NarrowType::kF16:
        vpbroadcastw(to, memory(in.address));
        return vcvtph2ps(to, Ymm(in.result));
      case NarrowType::kBool:
        vpbroadcastb(Xmm(in.result), memory(in.address));
        return widen(to, Xmm(in.result), in.dtype);
      case NarrowType::kBf16:
        vpbroadcastw(to, memory(in.address));
        return vpslld(to, to, 16);
    }
  }

  /// Leaves the 16-bit values in the lower half of the temporary.
  Ymm narrow(const Instruction& in) {
    const Ymm halves(in.temporary);
    switch (narrow_type(in.dtype)) {
      case NarrowType::kF16:
        vcvtps2ph(halves, Zmm(in.sources[0]), 0);
        break;
      case NarrowType::kBf16:
        vpsrld(Zmm(in.temporary), Zmm(in.sources[0]), 16);
        vpmovdw(halves, Zmm(in.temporary));
        break;
      case NarrowType::kBool:
        unsupported("a store of bools in vector code");
    }
    return halves;
  }

  void store(const Instruction& in) {
    const Xbyak::Address to = memory(in.address) | mask(in.sources[1]);
    in.dtype == DType::f32 ? vmovups(to, shortest(in.sources[0], 4 * in.imm))
                           : vmovdqu16(to, narrow(in));
  }

  void stream(const Instruction& in) {
    const Xbyak::Address to = memory(in.address);
    if (in.imm == 64) {
      return in.dtype == DType::f32 ? vmovntps(to, Zmm(in.sources[0])) : vmovntps(to, narrow(in));
    }
    const Xmm piece(in.temporary);
    if (in.dtype != DType::f32) {
      const Ymm halves = narrow(in);
      vmovntps(to, piece);
      vextractf32x4(piece, halves, 1);
      return vmovntps(memory(in.address, 16), piece);
    }
    vmovntps(to, Xmm(in.sources[0]));
    for (int quarter = 1; quarter < 4; ++quarter) {
      vextractf32x4(piece, Zmm(in.sources[0]), quarter);
      vmovntps(memory(in.address, 16 * quarter), piece);
    }
  }
};

}  // namespace

FunctionCode emit_avx512(const Function& function, std::vector<std::uint8_t>& code) {
  return Avx512(function).append_to(code);
}

}  // namespace rowjit::jit::cpu::x86
