// AVX2, with FMA and F16C. Masks are vectors.
#include <algorithm>

#include "jit/cpu/x86/emit.hpp"
#include "jit/cpu/x86/emitter.hpp"

namespace rowjit::jit::cpu::x86 {
namespace {

using Xbyak::Operand;
using Xbyak::Xmm;
using Xbyak::Ymm;

constexpr int kWidth = 8;  // Of f32.

// The tables ahead of a function's own constants.
constexpr int kMaskWindow = 0;  // Eight set lanes, then eight clear.
constexpr int kLaneNumbers = 64;
constexpr int kUpperHalves = 96;     // For vpshufb: gathers the upper half of each lane.
constexpr int kToUpperHalves = 128;  // The reverse, from 16 bytes that are in both halves.
constexpr int kOwnConstants = 160;

class Avx2 final : public Emitter {
 public:
  using Emitter::Emitter;

 private:
  [[nodiscard]] int width() const { return function().target.lanes; }

  void emit_constants() override {
    for (int lane = 0; lane < 2 * kWidth; ++lane) dd(lane < kWidth ? ~0U : 0);
    for (int lane = 0; lane < width(); ++lane) db(lane, lane_bytes());
    for (int quarter = 0; quarter < 4; ++quarter) dq(0x0f0e0b0a07060302);
    for (std::uint32_t lane = 0; lane < kWidth; ++lane) dd(0x01008080 + lane * 0x02020000);
    for (const std::uint64_t bits : function().constants) {
      std::array<std::uint64_t, 4> lanes = {};
      lanes.fill(wide() ? bits : bits << 32 | bits);
      put(lanes.data(), sizeof lanes);
    }
  }

  Xbyak::Address constant(int number) override {
    return ptr[in_constants(kOwnConstants + 4 * kWidth * number)];
  }

  void emit_specific(const Instruction& in) override {
    if (in.op == Op::kLoad) return load(in);
    if (in.op == Op::kStore) return store(in);
    if (in.op == Op::kStream) return stream(in);
    if (in.op == Op::kFirstLanes) return first_lanes(in);
    if (in.op == Op::kLaneNumbers) return lane_numbers(Ymm(in.result));
    if (in.op == Op::kSplat) return splat(in);
    const Ymm a(in.sources[0]);
    if (in.op == Op::kMaskBits) {
      const Xbyak::Reg32 bits = int_register(in.result).cvt32();
      return wide() ? vmovmskpd(bits, a) : vmovmskps(bits, a);
    }
    const Ymm to(in.result);
    if (in.op == Op::kRoundToWhole) {
      const auto mode = static_cast<std::uint8_t>(in.imm);
      return wide() ? vroundpd(to, a, mode) : vroundps(to, a, mode);
    }
    if (in.op == Op::kPack) return vpermps(to, Ymm(in.sources[1]), a);
    if (in.op == Op::kSwap) {
      return distance(in) == 4 ? vperm2f128(to, a, a, 1)
                               : vshufps(to, a, a, distance(in) == 2 ? 0x4e : 0xb1);
    }
    with_source(in, 1, [&](const Operand& b) {
      switch (in.op) {
        case Op::kFoldLow:
          if (distance(in) == 4) return vblendps(to, a, b, 0xf0);
          return distance(in) == 2 ? vunpcklps(to, a, b) : vshufps(to, a, b, 0x44);
        case Op::kFoldHigh:
          if (distance(in) == 4) return vperm2f128(to, a, b, 0x21);
          return distance(in) == 2 ? vunpckhps(to, a, b) : vshufps(to, a, b, 0xee);
        case Op::kCompare:
          if (static_cast<Predicate>(in.imm) == Predicate::kGreaterLanes)
            return wide() ? vpcmpgtq(to, a, b) : vpcmpgtd(to, a, b);
          return wide() ? vcmppd(to, a, b, in.imm) : vcmpps(to, a, b, in.imm);
        case Op::kSelect:
          return vblendvps(to, Ymm(in.sources[2]), b, a);
        case Op::kMaskAnd:
          return vandps(to, a, b);
        case Op::kMaskAndNot:
          return vandnps(to, a, b);
        case Op::kMaskOr:
          return vorps(to, a, b);
        default:  // kMaskNot, whose second source has every bit set.
          return vxorps(to, a, b);
      }
    });
  }

  void splat(const Instruction& in) {
    const Xmm low(in.result);
    vmovq(low, int_register(in.sources[0]));
    wide() ? vpbroadcastq(Ymm(in.result), low) : vpbroadcastd(Ymm(in.result), low);
  }

  void lane_numbers(const Ymm& to) {
    if (!wide()) return vcvtdq2ps(to, ptr[in_constants(kLaneNumbers)]);
    const Xmm low(to.getIdx());
    vmovups(low, ptr[in_constants(kLaneNumbers)]);
    vshufps(low, low, ptr[in_constants(kLaneNumbers + 16)], 0x88);
    vcvtdq2pd(to, low);
  }

  void first_lanes(const Instruction& in) {
    const Ymm to(in.result);
    if (in.sources[0] == kNoReg) {
      return vmovups(
          to, ptr[in_constants(kMaskWindow + lane_bytes() * (width() - static_cast<int>(in.imm)))]);
    }
    splat(in);
    const Xbyak::Address numbers = ptr[in_constants(kLaneNumbers)];
    wide() ? vpcmpgtq(to, to, numbers) : vpcmpgtd(to, to, numbers);
  }

  /// Covers a count of lanes with runs of 8, 4, 2 and 1, calling run(lanes, lanes before it). If
  /// the count is in a register, that makes a tree of branches, which always go the same way.
  template <class Run>
  void for_each_run(const Instruction& in, Reg count, Run run) {
    if (count == kNoReg) {
      for (int lanes = width(); lanes > 0; lanes /= 2) {
        if ((in.imm & lanes) != 0) run(lanes, static_cast<int>(in.imm) & -2 * lanes);
      }
      return;
    }
    // Taken branches are what costs, so each count leaves by one jump, as soon as it is done.
    const Xbyak::Reg32 n = int_register(count).cvt32();
    const auto jump_if = [&](Condition unless, int value) {
      return cmp(n, value), jump_unless(unless);
    };
    std::array<std::size_t, 8> exits = {};
    auto* exit = exits.begin();
    const auto up_to_three = [&](int done) {
      const std::size_t just_one = jump_if(Condition::kNotEqual, done + 1);
      run(2, done);
      *exit++ = jump_if(Condition::kNotEqual, done + 2);
      run(1, done + 2);
      *exit++ = jump();
      land(just_one);
      run(1, done);
      *exit++ = jump();
    };
    const std::size_t whole = jump_if(Condition::kNotEqual, width());
    if (!wide()) {
      const std::size_t under_half = jump_if(Condition::kGreaterEqual, 4);
      run(4, 0);
      *exit++ = jump_if(Condition::kNotEqual, 4);
      up_to_three(4);
      land(under_half);
    }
    up_to_three(0);
    land(whole);
    run(width(), 0);
    std::for_each(exits.begin(), exit, [&](std::size_t from) { land(from); });
  }

  void load(const Instruction& in) {
    const Ymm to(in.result);
    const Xmm low(in.result);
    if (in.sources[0] != kNoReg) return vmaskmovps(to, Ymm(in.sources[0]), memory(in.address));
    if (size_of(in.dtype) == lane_bytes()) {
      const std::int64_t bytes = in.imm * lane_bytes();
      if (bytes == 4) return vmovss(low, memory(in.address));
      if (bytes == 8) return vmovsd(low, memory(in.address));
      return vmovups(in.imm == width() ? to : low, memory(in.address));
    }
    if (in.imm == kWidth && in.dtype == DType::bf16) {
      // The broadcast is done by the load, which leaves one vector operation in place of two.
      vbroadcasti128(to, memory(in.address));
      return vpshufb(to, to, ptr[in_constants(kToUpperHalves)]);
    }
    if (in.imm == width()) return widen(in.result, memory(in.address), in.dtype);
    for_each_run(in, in.sources[1], [&](int lanes, int done) {
      const int size = static_cast<int>(size_of(in.dtype)), bytes = size * lanes,
                offset = size * done;
      const Xbyak::Address from = memory(in.address, offset);
      if (bytes == 16) return vmovups(low, from);
      if (bytes == 8) return vmovq(low, from);
      if (bytes == 4) return done == 0 ? vmovd(low, from) : vpinsrd(low, low, from, offset / 4);
      if (done == 0) vpxor(low, low, low);
      bytes == 2 ? vpinsrw(low, low, from, offset / 2) : vpinsrb(low, low, from, offset);
    });
    widen(in.result, low, in.dtype);
  }

  /// Leaves the elements at the start of a register: the temporary, unless they are there already.
  Xmm narrow(const Instruction& in) {
    const Ymm value(in.sources[0]), temporary(in.temporary);
    const Xmm low(in.temporary);
    if (in.dtype == DType::i32) return Xmm(in.sources[0]);
    if (wide()) {
      vcvtpd2ps(low, value);
      if (in.dtype == DType::f16) vcvtps2ph(low, low, 0);
      if (in.dtype == DType::bf16) vpsrld(low, low, 16), vpackusdw(low, low, low);
    } else if (in.dtype == DType::f16) {
      vcvtps2ph(low, value, 0);
    } else if (in.dtype == DType::bf16) {
      vpshufb(temporary, value, ptr[in_constants(kUpperHalves)]);
      vpermq(temporary, temporary, 0x08);
    } else {
      vextractf128(low, value, 1);
      vpackssdw(low, Xmm(in.sources[0]), low);
      vpacksswb(low, low, low);
    }
    return low;
  }

  void store(const Instruction& in) {
    const int size = static_cast<int>(size_of(in.dtype));
    const Ymm value(in.sources[0]);
    const Xmm low = size == lane_bytes() ? Xmm(in.sources[0]) : narrow(in);
    if (size == lane_bytes() && in.imm != width() && (in.imm == 0 || in.imm * size > 16)) {
      vextractf128(Xmm(in.temporary), value, 1);
    }
    for_each_run(in, in.sources[2], [&](int lanes, int done) {
      const Xbyak::Address to = memory(in.address, size * done);
      const int bytes = size * lanes, offset = size * done % 16;
      const Xmm from = size * done < 16 ? low : Xmm(in.temporary);
      if (bytes == 32) return vmovups(to, value);
      if (bytes == 16) return vmovups(to, from);
      if (bytes == 8) return vmovq(to, from);
      if (bytes == 2) return vpextrw(to, from, offset / 2);
      if (bytes == 1) return vpextrb(to, from, offset);
      offset == 0 ? vmovss(to, from) : vextractps(to, from, offset / 4);
    });
  }

  void stream(const Instruction& in) {
    vmovntps(memory(in.address),
             size_of(in.dtype) == lane_bytes() ? Ymm(in.sources[0]) : narrow(in));
  }
};

}  // namespace

FunctionCode emit_avx2(const Function& function, std::vector<std::uint8_t>& code) {
  return Avx2(function).append_to(code);
}

}  // namespace rowjit::jit::cpu::x86
