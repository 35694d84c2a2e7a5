// Single instructions against results worked out from the PTX manual.
#include <cstdint>

#include "tests/stand_in/harness.hpp"
#include "tests/support/mxcsr.hpp"
#include "tests/support/stand_in/text.hpp"

namespace rowjit::test {
namespace {

struct Example {
  /// Its last instruction writes the result to p0, h0, r0 or d0.
  std::string code;
  std::uint64_t expected;
};

void check(const std::vector<Example>& examples) {
  const CUdeviceptr memory = allocate(16);
  for (const auto& [code, expected] : examples) {
    CAPTURE(code);
    const std::string last = code.substr(code.rfind("; ") + 1);
    const char kind = last[last.find(' ', 1) + 1];
    const std::string widen = kind == 'p'   ? "selp.b64 d0, 1, 0, p0;"
                              : kind == 'h' ? "cvt.u64.u16 d0, h0;"
                              : kind == 'r' ? "cvt.u64.u32 d0, r0;"
                                            : "";
    must(Kernel(ptx_kernel(stand_in::join(code, ";", widen, "st.u64 [base], d0;")))
             .run(1, 1, memory));
    CHECK(download<std::uint64_t>(memory, 1)[0] == expected);
  }
}

TEST_CASE_METHOD(Session, "Integer arithmetic") {
  check({
      {"add.s32 r0, 0x7fffffff, 1", 0x80000000},
      {"add.sat.s32 r0, 0x7fffffff, 1", 0x7fffffff},
      {"sub.sat.s32 r0, -2, 0x7fffffff", 0x80000000},
      {"add.s64 d0, 0xffffffff, 1", 0x100000000},
      {"sub.s16 h0, 0, 1", 0xffff},
      {"mul.lo.s64 d0, 0x100000001, -3", 0xfffffffcfffffffd},
      {"mul.hi.s32 r0, -2, 3", 0xffffffff},
      {"mul.hi.u32 r0, 0xfffffffe, 3", 2},
      {"mul.hi.u64 d0, -1, -1", 0xfffffffffffffffe},
      {"mul.hi.s64 d0, 0x8000000000000000, 2", ~0ULL},
      {"mul.wide.s32 d0, -2, 0x40000000", 0xffffffff80000000},
      {"mul.wide.u32 d0, 0xffffffff, 2", 0x1fffffffe},
      {"mul.wide.s16 r0, -1, 2", 0xfffffffe},
      {"mad.wide.s32 d0, -1, 4, 0x100000000", 0xfffffffc},
      {"mad.hi.u32 r0, 0x80000000, 4, 5", 7},
      {"div.s32 r0, -7, 2", 0xfffffffd},
      {"div.s32 r0, 0x80000000, -1", 0x80000000},
      {"div.u64 d0, -1, 0x100000000", 0xffffffff},
      {"rem.s64 d0, -7, 4", 0xfffffffffffffffd},
      {"rem.u32 r0, -1, 10", 5},
      {"min.s32 r0, -1, 1", 0xffffffff},
      {"min.u32 r0, -1, 1", 1},
      {"max.s64 d0, -1, 1", 1},
      {"abs.s16 h0, -5", 5},
      {"neg.s64 d0, 1", ~0ULL},
  });
}

TEST_CASE_METHOD(Session, "Shifts and bit fields") {
  check({
      {"shl.b32 r0, 1, 32", 0},
      {"shl.b64 d0, 1, 32", 0x100000000},
      {"shr.u32 r0, 0x80000000, 32", 0},
      {"shr.s32 r0, 0x80000000, 200", 0xffffffff},
      {"shr.s16 h0, 0x8000, 4", 0xf800},
      {"shl.b16 h1, 0x00ff, 12; shr.u16 h0, h1, 12", 0xf},
      {"shf.l.wrap.b32 r0, 0x12345678, 0x9abcdef0, 40", 0xbcdef012},
      {"shf.l.clamp.b32 r0, 0x12345678, 0x9abcdef0, 40", 0x12345678},
      {"shf.r.wrap.b32 r0, 0x12345678, 0x9abcdef0, 8", 0xf0123456},
      {"clz.b64 r0, 1", 63},
      {"clz.b32 r0, 0", 32},
      {"popc.b64 r0, -1", 64},
      {"brev.b32 r0, 6", 0x60000000},
      {"bfind.u32 r0, 0", 0xffffffff},
      {"bfind.s32 r0, -256", 7},
      {"bfind.shiftamt.u64 r0, 16", 59},
      {"bfe.u32 r0, 0xabcd, 4, 8", 0xbc},
      {"bfe.s32 r0, 0xabcd, 4, 8", 0xffffffbc},
      {"bfe.s32 r0, 0x80000000, 40, 8", 0xffffffff},
      {"bfe.u64 d0, -1, 60, 8", 0xf},
      {"bfi.b32 r0, 0xab, 0x11111111, 28, 8", 0xb1111111},
      {"bfi.b64 d0, 5, 0, 32, 32", 0x500000000},
      {"prmt.b32 r0, 0x33221100, 0xf7665544, 0xf850", 0xff005500},
      {"lop3.b32 r0, 0xff00, 0xf0f0, 0xcccc, 0xca", 0xf0cc},
      {"mov.b64 d0, {1, 2}", 0x200000001},
      {"mov.b32 r1, 0x12345678; mov.b32 {h1, h2}, r1; mov.b64 d0, {h2, h1, h1, h2}",
       0x1234567856781234},
      {"mov.b32 r1, 5; { .reg .b32 r1; mov.b32 r1, 6; } mov.b32 r2, r1; mov.b32 r0, r2", 5},
  });
}

TEST_CASE_METHOD(Session, "Comparisons") {
  check({
      {"setp.lt.s32 p0, -1, 0", 1},
      {"setp.lo.u32 p0, -1, 0", 0},
      {"setp.gt.u64 p0, 0x100000000, 5", 1},
      {"setp.ne.f32 p0, 0f7FC00000, 0f00000000", 0},
      {"setp.neu.f32 p0, 0f7FC00000, 0f00000000", 1},
      {"setp.nan.f64 p0, 0d7FF8000000000000, 0d0000000000000000", 1},
      {"setp.eq.f32 p0, 0f00000001, 0f80000000", 0},
      {"setp.eq.ftz.f32 p0, 0f00000001, 0f80000000", 1},
      {"mov.pred p1, 0; setp.lt.and.s32 p0, 1, 2, !p1", 1},
      {"mov.pred p1, 1; setp.lt.xor.s32 p2|p3, 1, 2, p1; xor.pred p0, p3, 0", 1},
      {"set.le.f32.s32 r0, 1, 1", 0x3f800000},
      {"set.geu.u32.f32 r0, 0f7FC00000, 0f00000000", 0xffffffff},
      {"mov.pred p1, 0; mov.b32 r1, 1; @p1 mov.b32 r1, 2; @!p1 add.u32 r1, r1, 4; mov.b32 r0, r1",
       5},
  });
}

const std::vector<Example>& float_examples() {
  static const std::vector<Example> examples = {
      // 1 + 2^-24 is a tie.
      {"add.rn.f32 r0, 0f3F800000, 0f33800000", 0x3f800000},
      {"add.rp.f32 r0, 0f3F800000, 0f33800000", 0x3f800001},
      {"sub.rz.f32 r0, 0f3F800000, 0f00000001", 0x3f7fffff},
      {"sub.rm.f32 r0, 0f3F800000, 0f3F800000", 0x80000000},
      {"add.f32 r0, 0f00000001, 0f00000001", 2},
      {"add.ftz.f32 r0, 0f007FFFFF, 0f007FFFFF", 0},
      {"mul.f32 r0, 0f80800000, 0f3F000000", 0x80400000},
      {"mul.ftz.f32 r0, 0f80800000, 0f3F000000", 0x80000000},
      {"mul.rz.f32 r0, 0f7F000000, 0f7F000000", 0x7f7fffff},
      // (1 + 2^-23)^2 - (1 + 2^-22) = 2^-46, which a separate product loses.
      {"fma.rn.f32 r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
      {"fma.rm.f32 r0, 0f3F000000, 0f40E00000, 0f4B400000", 0x4b400003},
      {"fma.rn.sat.f32 r0, 0f40000000, 0f40000000, 0f00000000", 0x3f800000},
      {"add.sat.f32 r0, 0f7F800000, 0fFF800000", 0},
      {"add.f32 r0, 0fFFC12345, 0f3F800000", 0x7fffffff},
      {"div.rn.f32 r0, 0f3F800000, 0f40400000", 0x3eaaaaab},
      {"div.rz.f32 r0, 0f3F800000, 0f40400000", 0x3eaaaaaa},
      {"rcp.rn.ftz.f32 r0, 0f80000001", 0xff800000},
      {"sqrt.rn.f32 r0, 0f40000000", 0x3fb504f3},
      {"sqrt.rp.f32 r0, 0f40000000", 0x3fb504f4},
      {"sqrt.rn.f32 r0, 0fBF800000", 0x7fffffff},
      {"min.f32 r0, 0f00000000, 0f80000000", 0x80000000},
      {"max.f32 r0, 0f80000000, 0f00000000", 0},
      {"max.f32 r0, 0f7FC00000, 0fBF800000", 0xbf800000},
      {"max.f32 r0, 0fBF800000, 0f7FC00000", 0xbf800000},
      {"max.NaN.f32 r0, 0f3F800000, 0f7FC00000", 0x7fffffff},
      {"neg.ftz.f32 r0, 0f00000001", 0x80000000},
      {"abs.f32 r0, 0f80000001", 1},
      {"copysign.f32 r0, 0fBF800000, 0f40000000", 0xc0000000},
      {"div.rp.f64 d0, 0d3FF0000000000000, 0d4008000000000000", 0x3fd5555555555556},
      {"rcp.approx.ftz.f64 d0, 0d40000000FFFFFFFF", 0x3fe0000000000000},
      {"rcp.approx.ftz.f64 d0, 0dC008000000000000", 0xbfd5555500000000},
      {"rcp.approx.ftz.f64 d0, 0d800FFFFF00000000", 0xfff0000000000000},
      {"rcp.approx.ftz.f64 d0, 0d7FE8000000000000", 0},
      {"rcp.approx.ftz.f64 d0, 0dFFF8000100000000", 0x7fffffff00000000},
      {"ex2.approx.ftz.f32 r0, 0f80000000", 0x3f800000},
      {"ex2.approx.ftz.f32 r0, 0fFF800000", 0},
      {"ex2.approx.ftz.f32 r0, 0fC3000000", 0},
      {"lg2.approx.f32 r0, 0f00000000", 0xff800000},
      {"rsqrt.approx.f32 r0, 0f7F800000", 0},
      {"div.approx.f32 r0, 0f7F000000, 0f7F000000", 0},
  };
  return examples;
}

TEST_CASE_METHOD(Session, "Floating-point arithmetic") { check(float_examples()); }

TEST_CASE_METHOD(Session, "The host's floating-point mode neither matters nor changes") {
  // Subnormals flushed both ways, and rounding up.
  constexpr unsigned kMode = kDefaultMxcsr | 0x8040 | 0x4000;
  const ScopedMxcsr scope(kMode);
  const unsigned before = read_mxcsr() & kMxcsrControlBits;
  check(float_examples());
  CHECK((read_mxcsr() & kMxcsrControlBits) == before);
}

TEST_CASE_METHOD(Session, "Arithmetic on pairs") {
  const auto on = [](const char* instruction, unsigned a, unsigned b, const char* more = "") {
    return stand_in::join("mov.b32 r1, ", a, "; mov.b32 r2, ", b, "; mov.b32 r3, 0; ", instruction,
                          " r0, r1, r2", more);
  };
  check({
      {on("fma.rn.bf16x2", 0x80000001, 0x3f803f80, ", r3"), 0x00000001},
      {on("fma.rn.f16x2", 0xfc008001, 0x3c003c00, ", r3"), 0xfc008001},
      {on("fma.rn.f16x2", 0x7bff4000, 0x40004200, ", r2"), 0x7c004880},
      // 17 * 17 lies half way between 288 and 290, and the least addend decides.
      {"mov.b32 r1, 0x41884188; mov.b32 r2, 0x00018001; fma.rn.bf16x2 r0, r1, r1, r2", 0x43914390},
      {on("max.bf16x2", 0xffc18000, 0xbf800000), 0xbf800000},
      {on("max.NaN.bf16x2", 0xffc1c000, 0xbf80bf80), 0x7fffbf80},
      {on("min.f16x2", 0xfe010000, 0x7e008000), 0x7fff8000},
      {on("min.NaN.f16x2", 0x00010002, 0x7c010001), 0x7fff0001},
  });
}

TEST_CASE_METHOD(Session, "Conversions") {
  check({
      {"mov.b32 r1, 0x80; cvt.s64.s8 d0, r1", 0xffffffffffffff80},
      {"mov.b64 d1, 0x180000000; cvt.s64.s32 d0, d1", 0xffffffff80000000},
      {"cvt.u64.s32 d0, -1", ~0ULL},
      {"cvt.s16.u32 r0, 0x18000", 0xffff8000},
      {"cvt.sat.u8.s32 r0, -5", 0},
      {"cvt.sat.s16.s32 h0, 70000", 0x7fff},
      {"cvt.rni.s32.f32 r0, 0f40200000", 2},
      {"cvt.rzi.s32.f32 r0, 0fC0200000", 0xfffffffe},
      {"cvt.rmi.s64.f32 d0, 0fC0200000", 0xfffffffffffffffd},
      {"cvt.rpi.s32.f32 r0, 0f00000001", 1},
      {"cvt.rpi.ftz.s32.f32 r0, 0f00000001", 0},
      {"cvt.rzi.u32.f32 r0, 0f7F800000", 0xffffffff},
      {"cvt.rzi.s32.f32 r0, 0f7FC00000", 0},
      {"cvt.rzi.s64.f32 d0, 0f7FC00000", 0x8000000000000000},
      {"cvt.rni.f32.f32 r0, 0fBE800000", 0x80000000},
      {"cvt.sat.f32.f32 r0, 0f7FC00000", 0},
      {"cvt.rn.f32.s32 r0, 0x1000001", 0x4b800000},
      {"cvt.rp.f32.s32 r0, 0x1000001", 0x4b800001},
      {"cvt.rn.f32.u64 r0, -1", 0x5f800000},
      {"cvt.rz.f32.u64 r0, -1", 0x5f7fffff},
      {"cvt.rm.f64.s64 d0, 0", 0},
      {"cvt.rz.f32.f64 r0, 0d7FE0000000000000", 0x7f7fffff},
      {"cvt.f64.f32 d0, 0f00000001", 0x36a0000000000000},
      // 65520 is halfway from the largest f16 to 2^16, and 2^-25 halfway to the least.
      {"cvt.rn.f16.f32 h0, 0f477FF000", 0x7c00},
      {"cvt.rn.f16.f32 h0, 0f477FEFFF", 0x7bff},
      {"cvt.rz.f16.f32 h0, 0f7F000000", 0x7bff},
      {"cvt.rn.satfinite.f16.f32 h0, 0fFF800000", 0xfbff},
      {"cvt.rn.f16.f32 h0, 0f33000000", 0},
      {"cvt.rn.f16.f32 h0, 0f33000001", 1},
      {"cvt.rm.f16.f32 h0, 0f80000001", 0x8001},
      {"cvt.rn.f16.f32 h0, 0fFFC00000", 0x7fff},
      {"cvt.rn.bf16.f32 h0, 0f3F808000", 0x3f80},
      {"cvt.rn.bf16.f32 h0, 0f3F818000", 0x3f82},
      {"cvt.rn.bf16.f32 h0, 0f7F800001", 0x7fff},
      {"cvt.rn.f16x2.f32 r0, 0f3F800000, 0fC0000000", 0x3c00c000},
      {"cvt.rn.relu.bf16x2.f32 r0, 0f3F800000, 0fC0000000", 0x3f800000},
      {"mov.b16 h1, 0x8001; cvt.f32.f16 r0, h1", 0xb3800000},
      {"mov.b16 h1, 0x7f80; cvt.f32.bf16 r0, h1", 0x7f800000},
  });
}

TEST_CASE_METHOD(Session, "Loads extend, and atomics combine") {
  const std::string set = "st.u64 [base], 0xfffffffe00000085; ";
  check({
      {set + "ld.global.s8 d0, [base]", 0xffffffffffffff85},
      {set + "ld.global.cs.u16 r0, [base+4]", 0xfffe},
      {set + "ld.relaxed.gpu.v2.u32 {r1, r2}, [base]; mov.b64 d0, {r2, r1}", 0x85fffffffe},
      {set + "prefetch.global.L2 [base+4096]; atom.add.u32 r0, [base], 1", 0x85},
      {set + "atom.min.s32 r1, [base+4], 1; ld.u32 r0, [base+4]", 0xfffffffe},
      {set + "red.min.u32 [base+4], 1; ld.u32 r0, [base+4]", 1},
      {set + "atom.inc.u32 r1, [base], 0x85; ld.u32 r0, [base]", 0},
      {set + "atom.dec.u32 r1, [base], 9; ld.u32 r0, [base]", 9},
      {set + "atom.cas.b32 r1, [base], 0x84, 7; ld.u32 r0, [base]", 0x85},
      {set + "atom.cas.b64 d1, [base], 0xfffffffe00000085, 7; ld.u64 d0, [base]", 7},
      {set + "atom.exch.b32 r1, [base], 3; ld.u32 r0, [base]", 3},
      {set + "red.global.add.f32 [base], 0f00000001; ld.u32 r0, [base]", 0},
  });
}

TEST_CASE_METHOD(Session, "What is not implemented is refused at load, by name") {
  const std::pair<const char*, const char*> refusals[] = {
      {"sad.u32 r0, 1, 2, 3;", "opcode or type in sad.u32"},
      {"add.cc.u32 r0, 1, 2;", "modifier .cc"},
      {"add.rn.f16 h0, h1, h2;", "add.rn.f16"},
      {"prmt.b32.f4e r0, 1, 2, 3;", "modifier .f4e"},
      {"ld.global.mmio.relaxed.sys.u32 r0, [base];", "modifier .mmio"},
      {"mov.u32 r0, %clock;", "%clock"},
      {"add.u64 r0, r1, r2;", "register width"},
      {"bra nowhere;", "label nowhere"},
  };
  for (const auto& [code, named] : refusals) {
    CUmodule module = nullptr;
    expect_error(cuModuleLoadData(&module, ptx_kernel(code).c_str()), CUDA_ERROR_NOT_SUPPORTED,
                 named);
  }
}

}  // namespace
}  // namespace rowjit::test
