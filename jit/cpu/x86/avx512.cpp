// AVX-512 F, DQ, BW and VL. Tails use opmasks, and constants are broadcast from one lane each.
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
    for (const std::uint64_t bits : function().constants) db(bits, lane_bytes());
    dq(0x0706050403020100);  // The numbers of the lanes.
    dq(0x0f0e0d0c0b0a0908);
  }

  Xbyak::Address constant(int number) override {
    return ptr_b[in_constants(lane_bytes() * number)];
  }

  void emit_specific(const Instruction& in) override {
    const auto [a, b, c] = in.sources;
    switch (in.op) {
      case Op::kLoad:
        return load(in);
      case Op::kStore:
        return store(in);
      case Op::kStream:
        return stream(in);
      case Op::kSplat:
        return wide() ? vpbroadcastq(Zmm(in.result), int_register(a))
                      : vpbroadcastd(Zmm(in.result), int_register(a).cvt32());
      case Op::kLaneNumbers:
        widen(in.result,
              ptr[in_constants(lane_bytes() * static_cast<int>(function().constants.size()))],
              DType::u8);
        return wide() ? vcvtqq2pd(Zmm(in.result), Zmm(in.result))
                      : vcvtdq2ps(Zmm(in.result), Zmm(in.result));
      case Op::kRoundToWhole:
        return wide() ? vrndscalepd(Zmm(in.result), Zmm(a), static_cast<std::uint8_t>(in.imm))
                      : vrndscaleps(Zmm(in.result), Zmm(a), static_cast<std::uint8_t>(in.imm));
      case Op::kFixUp: {
        if (in.result != a) vmovaps(Zmm(in.result), Zmm(a));
        const Zmm to = Zmm(in.result) | mask(b);
        const Xbyak::Address table = constant(static_cast<int>(in.imm));
        return wide() ? vfixupimmpd(to, Zmm(a), table, 0) : vfixupimmps(to, Zmm(a), table, 0);
      }
      case Op::kPack: {
        // Zeroing the other lanes would still wait for the old result on some processors.
        const Zmm to(in.result);
        if (in.result != a) vmovaps(to, Zmm(a));
        return wide() ? vcompresspd(to | mask(b), to) : vcompressps(to | mask(b), to);
      }
      case Op::kSwap:
      case Op::kFoldLow:
      case Op::kFoldHigh:
        return shuffle(in);
      case Op::kFirstLanes:
        return first_lanes(in);
      case Op::kCompare:
        return with_source(in, 1, [&](const Operand& x) {
          const Opmask to = mask(in.result);
          const Zmm first(in.sources[0]);
          if (static_cast<Predicate>(in.imm) == Predicate::kGreaterLanes)
            return wide() ? vpcmpgtq(to, first, x) : vpcmpgtd(to, first, x);
          wide() ? vcmppd(to, first, x, in.imm) : vcmpps(to, first, x, in.imm);
        });
      case Op::kSelect:
        return with_source(in, 1, [&](const Operand& x) {
          const Zmm to = Zmm(in.result) | mask(in.sources[0]), otherwise(in.sources[2]);
          wide() ? vblendmpd(to, otherwise, x) : vblendmps(to, otherwise, x);
        });
      case Op::kMaskAnd:
        return kandw(mask(in.result), mask(a), mask(b));
      case Op::kMaskAndNot:
        return kandnw(mask(in.result), mask(a), mask(b));
      case Op::kMaskOr:
        return korw(mask(in.result), mask(a), mask(b));
      case Op::kMaskNot:
        return wide() ? knotb(mask(in.result), mask(a)) : knotw(mask(in.result), mask(a));
      case Op::kMaskBits:
        return wide() ? kmovb(int_register(in.result).cvt32(), mask(a))
                      : kmovw(int_register(in.result).cvt32(), mask(a));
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
    const int apart = distance(in);
    if (in.op == Op::kSwap) {
      const int order = apart == 2 || apart == 8 ? 0x4e : 0xb1;
      return apart < 4 ? vshufps(to, a, a, order) : vshuff32x4(to, a, a, order);
    }
    const Zmm b(in.sources[1]);
    const bool low = in.op == Op::kFoldLow;
    if (apart == 2) return low ? vunpcklps(to, a, b) : vunpckhps(to, a, b);
    if (apart == 1) return vshufps(to, a, b, low ? 0x44 : 0xee);
    // The step at distance 4 packs its results, so the partners at distance 8 are neighbours too.
    vshuff32x4(to, a, b, low ? 0x88 : 0xdd);
  }

  /// A move whose mask has a bit for each element of `dtype`.
  void move_elements(DType dtype, const Xmm& to, const Xbyak::Address& from) {
    const std::int64_t size = size_of(dtype);
    size == 8   ? vmovupd(to, from)
    : size == 4 ? vmovups(to, from)
    : size == 2 ? vmovdqu16(to, from)
                : vmovdqu8(to, from);
  }

  void load(const Instruction& in) {
    const Xbyak::Address from = memory(in.address);
    const bool masked = in.sources[0] != kNoReg, whole = size_of(in.dtype) == lane_bytes();
    const std::int64_t bytes = size_of(in.dtype) * in.imm;
    if (whole && bytes == 4) return vmovss(Xmm(in.result), from);
    if (whole && bytes == 8) return vmovsd(Xmm(in.result), from);
    if (!whole && !masked) return widen(in.result, from, in.dtype);
    const Xmm part = whole ? shortest(in.result, bytes) : packed(in.result, in.dtype);
    move_elements(in.dtype, masked ? part | mask(in.sources[0]) | T_z : part, from);
    if (!whole) widen(in.result, part, in.dtype);
  }

  /// Leaves the elements at the start of a register: the temporary, unless they are there already.
  Xmm narrow(const Instruction& in) {
    if (in.dtype == DType::i32) return packed(in.sources[0], in.dtype);
    const Xmm elements = packed(in.temporary, in.dtype);
    const Zmm value(in.sources[0]);
    if (wide()) {
      const Ymm floats(in.temporary);
      vcvtpd2ps(floats, value);
      if (in.dtype == DType::f16) vcvtps2ph(elements, floats, 0);
      if (in.dtype == DType::bf16) vpsrld(floats, floats, 16), vpmovdw(elements, floats);
    } else if (in.dtype == DType::f16) {
      vcvtps2ph(elements, value, 0);
    } else if (in.dtype == DType::bf16) {
      vpsrld(Zmm(in.temporary), value, 16);
      vpmovdw(elements, Zmm(in.temporary));
    } else {
      vpmovdb(elements, value);
    }
    return elements;
  }

  void store(const Instruction& in) {
    const std::int64_t size = size_of(in.dtype);
    // A load of the next element would wait until a masked store has reached the cache.
    if (in.imm == 1 && size == lane_bytes()) {
      return size == 8 ? vmovsd(memory(in.address), Xmm(in.sources[0]))
                       : vmovss(memory(in.address), Xmm(in.sources[0]));
    }
    const Xbyak::Address to = memory(in.address) | mask(in.sources[1]);
    const Xmm from = size == lane_bytes() ? shortest(in.sources[0], size * in.imm) : narrow(in);
    size == 8   ? vmovupd(to, from)
    : size == 4 ? vmovups(to, from)
    : size == 2 ? vmovdqu16(to, from)
                : vmovdqu8(to, from);
  }

  void stream(const Instruction& in) {
    vmovntps(memory(in.address),
             size_of(in.dtype) == lane_bytes() ? Zmm(in.sources[0]) : narrow(in));
  }
};

}  // namespace

FunctionCode emit_avx512(const Function& function, std::vector<std::uint8_t>& code) {
  return Avx512(function).append_to(code);
}

}  // namespace rowjit::jit::cpu::x86
