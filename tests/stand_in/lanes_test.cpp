// Instructions over many values, and between the lanes of a warp.
#include <bit>
#include <cmath>
#include <cstdint>

#include "tests/stand_in/harness.hpp"

namespace rowjit::test {
namespace {

/// The instruction, from r1 to r0, on each of the values.
std::vector<std::uint32_t> map_values(const std::string& code,
                                      const std::vector<std::uint32_t>& values) {
  const CUdeviceptr memory = upload(values);
  const Kernel kernel(
      ptx_kernel("mov.u32 r2, %ctaid.x; mad.wide.u32 own, r2, 1024, own;"
                 "ld.u32 r1, [own];" +
                 code + "; st.u32 [own], r0;"));
  must(kernel.run(values.size() / 256, 256, memory));
  return download<std::uint32_t>(memory, values.size());
}

TEST_CASE_METHOD(Session, "The fast conversions of 16-bit floats agree with the general one") {
  std::vector<std::uint32_t> floats;
  std::vector<std::uint32_t> halves;
  for (std::uint32_t i = 0; i < 1 << 16; ++i) {
    halves.push_back(i);
    for (const std::uint32_t low : {0, 0xfff, 0x1000, 0x3000, 0x8000, 0x8001}) {
      floats.push_back(i << 16 | low);
    }
  }
  for (const std::string type : {"f16", "bf16"}) {
    CAPTURE(type);
    const bool narrows_alike =
        map_values("cvt.rn." + type + ".f32 h0, r1; cvt.u32.u16 r0, h0", floats) ==
        map_values("cvt.f64.f32 d1, r1; cvt.rn." + type + ".f64 h0, d1; cvt.u32.u16 r0, h0",
                   floats);
    CHECK(narrows_alike);
    // The addition makes all NaNs one.
    const std::string widen =
        "cvt.u16.u32 h1, r1; cvt.f32." + type + " r2, h1; add.f32 r0, r2, 0f80000000";
    const bool widens_alike =
        map_values(widen, halves) ==
        map_values("cvt.u16.u32 h1, r1; cvt.f64." + type + " d1, h1; cvt.rn.f32.f64 r0, d1",
                   halves);
    CHECK(widens_alike);
  }
}

TEST_CASE_METHOD(Session, "Approximate instructions use their error bounds, and keep to them") {
  struct Approximation {
    const char* code;
    double (*exact)(double);
    double bound;  // The results are in [1, 2), so an ulp is 2^-23.
  };
  const Approximation approximations[] = {
      {"ex2.approx.ftz.f32 r0, r1", [](double x) { return std::exp2(x); }, 2.5 * 0x1p-23},
      {"rcp.approx.f32 r0, r1", [](double x) { return 1 / x; }, 0x1p-23},
      {"div.full.f32 r0, 0f3F800000, r1", [](double x) { return 1 / x; }, 2.5 * 0x1p-23},
      {"rsqrt.approx.f32 r0, r1", [](double x) { return 1 / std::sqrt(x); },
       std::exp2(-22.9) * std::sqrt(2)},
      {"lg2.approx.f32 r0, r1", [](double x) { return std::log2(x); }, 0x1p-22},
  };
  std::vector<std::uint32_t> inputs(4096);
  for (std::uint32_t i = 0; i < inputs.size(); ++i) inputs[i] = 0x3f000001 + i * 2047;
  for (const auto& [code, exact, bound] : approximations) {
    CAPTURE(code);
    const std::vector<std::uint32_t> results = map_values(code, inputs);
    double worst = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      worst = std::max(worst, std::fabs(std::bit_cast<float>(results[i]) -
                                        exact(std::bit_cast<float>(inputs[i]))));
    }
    CHECK(worst <= bound);
    CHECK(worst > 0.9 * bound);
    CHECK(results == map_values(code, inputs));
  }
}

TEST_CASE_METHOD(Session, "Warps and blocks exchange values") {
  struct Exchange {
    std::string code;
    std::uint32_t (*expected)(std::uint32_t thread);
  };
  using std::uint32_t;
  const std::string third = "rem.u32 r1, thread, 3; setp.eq.u32 p1, r1, 0;";
  const Exchange exchanges[] = {
      {"shfl.sync.bfly.b32 r0, thread, 5, 31, -1", [](uint32_t t) { return t ^ 5; }},
      {"shfl.sync.up.b32 r0, thread, 2, 0x1800, -1",
       [](uint32_t t) { return t % 8 < 2 ? t : t - 2; }},
      {"shfl.sync.down.b32 r1|p0, thread, 3, 0x101f, -1; selp.b32 r0, r1, 99, p0",
       [](uint32_t t) { return t % 16 < 13 ? t + 3 : 99; }},
      {"shfl.sync.idx.b32 r0, thread, 9, 0x181f, -1", [](uint32_t t) { return t / 8 * 8 + 1; }},
      {third + "vote.sync.ballot.b32 r0, p1, -1",
       [](uint32_t t) { return t < 32 ? 0x49249249U : 0x92492492U; }},
      {"setp.lt.u32 p1, thread, 40; vote.sync.all.pred p0, p1, -1; selp.b32 r0, 1, 0, p0",
       [](uint32_t t) { return t < 32 ? 1U : 0U; }},
      {"setp.lt.u32 p1, thread, 40; vote.sync.any.pred p0, !p1, -1; selp.b32 r0, 1, 0, p0",
       [](uint32_t t) { return t < 32 ? 0U : 1U; }},
      {"and.b32 r1, thread, 1; mov.b64 d1, {7, r1}; match.any.sync.b64 r0, d1, -1",
       [](uint32_t t) { return 0x55555555U << t % 2; }},
      {"redux.sync.add.u32 r0, thread, -1", [](uint32_t t) { return t < 32 ? 496U : 1520U; }},
      {third + "bar.red.popc.u32 r0, 0, p1", [](uint32_t) { return 22U; }},
      {third + "bar.red.and.pred p0, 0, p1; selp.b32 r0, 1, 2, p0", [](uint32_t) { return 2U; }},
      // The two halves of a warp meet at different instructions.
      {"and.b32 r1, thread, 16; setp.eq.u32 p1, r1, 0; @p1 bra low;"
       "shfl.sync.bfly.b32 r0, 1, 16, 31, -1; bra done;"
       "low: shfl.sync.bfly.b32 r0, 2, 16, 31, -1; done: mov.b32 r1, 0",
       [](uint32_t t) { return t % 32 < 16 ? 1U : 2U; }},
  };
  const CUdeviceptr memory = allocate(256);
  for (const auto& [code, expected] : exchanges) {
    CAPTURE(code);
    must(Kernel(ptx_kernel(code + "; st.u32 [own], r0;")).run(1, 64, memory));
    std::vector<uint32_t> wanted(64);
    for (uint32_t thread = 0; thread < 64; ++thread) wanted[thread] = expected(thread);
    CHECK(download<uint32_t>(memory, 64) == wanted);
  }
}

}  // namespace
}  // namespace rowjit::test
