// The benchmark's counts from machine code, on kernels whose figures are known.
#include "bench/gpu/machine_code.hpp"

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "bench/gpu/subprocess.hpp"
#include "tests/stand_in/harness.hpp"

namespace rowjit::test {
namespace {

constexpr int kThreads = 64, kTurns = 64;

bool has_nvdisasm() {
  if (bench::output_of("nvdisasm --version 2>&1 <", " ")) return true;
  if (std::getenv("CI") != nullptr) FAIL("CI is set, so nvdisasm is required");
  WARN("Skipping CUDA: nvdisasm is not on the path");
  return false;
}

struct Profiled {
  bench::MachineKernel code;
  stand_in::LaunchProfile launch;
};

/// The body has `x`, which holds `value` throughout, and `turns`. Its thread stores `sum`.
Profiled run_profiled(const std::string& body, int arch, float value = 1) {
  configure(&stand_in::Config::arch, arch);
  const Kernel kernel(compile(R"(
    template <int n> __device__ float chain(float sum, float value) {
      _Pragma("unroll") for (int i = 0; i < n; ++i) sum = fmaf(sum, value, 0.5f);
      return sum;
    }
    KERNEL k(float* x, int turns) {
      float sum = 0;
      x += 4 * threadIdx.x;)" + body +
                                  "*x = sum; }",
                              {"-arch=sm_" + std::to_string(arch)}));
  const CUdeviceptr x = upload(std::vector<float>(std::size_t{4} * kThreads * kTurns, value));
  std::vector<stand_in::LaunchProfile> launches;
  control().record_launches(&launches);
  const CUresult result = kernel.run(1, kThreads, x, kTurns);
  control().record_launches(nullptr);
  must(result);
  return {bench::disassemble(*launches.at(0).cubin).at("k"), launches.at(0)};
}

double instructions_of_a_turn(const Profiled& run) {
  return bench::count_instructions(run.code, run.launch) * 32 / (kThreads * kTurns);
}

TEST_CASE_METHOD(Session, "Machine instructions are counted along the path that ran") {
  if (!has_nvrtc() || !has_nvdisasm()) return;
  const std::string loop = R"(
    _Pragma("unroll 1") for (int i = 0; i < turns; ++i) {
      const float value = x[256 * i];
      sum = chain<100>(sum, value);
      if (value < 0) sum = chain<300>(sum, -value);
    })";
  for (const int arch : {80, 90, 120}) {
    CAPTURE(arch);
    // Beside the chains a turn has up to ten: a load, its address, and two tests with their
    // branches.
    for (const auto& [value, chained] : {std::pair{1.0F, 100}, {-1.0F, 400}}) {
      const double count = instructions_of_a_turn(run_profiled(loop, arch, value));
      CHECK(count >= chained + 7);
      CHECK(count <= chained + 12);
    }
  }
}

TEST_CASE_METHOD(Session, "A loop that the assembler unrolls is not counted again for each copy") {
  if (!has_nvrtc() || !has_nvdisasm()) return;
  // NVRTC does not unroll a loop that it cannot see.
  std::string loop = R"(asm volatile("{ .reg .pred p; .reg .b32 i;\n mov.b32 i, 0;\n again:\n)";
  for (int i = 0; i < 8; ++i) loop += R"(fma.rn.f32 %0, %0, %1, %1;\n)";
  loop += R"(add.s32 i, i, 1;\n setp.lt.s32 p, i, %2;\n @p bra again; }"
             : "+f"(sum) : "f"(*x), "r"(turns));)";
  const Profiled run = run_profiled(loop, 90);
  int copies = 0;
  for (const bench::BasicBlock& block : run.code) {
    for (const bench::MachineInstruction& each : block.instructions)
      copies += each.opcode == "FFMA" ? 1 : 0;
  }
  REQUIRE(copies >= 2 * 8);
  CHECK(instructions_of_a_turn(run) >= 8);
  CHECK(instructions_of_a_turn(run) <= 11);
}

TEST_CASE_METHOD(Session, "Loads are in flight until one of them is used") {
  if (!has_nvrtc() || !has_nvdisasm()) return;
  const auto in_flight = [](const std::string& turn) {
    const Profiled run = run_profiled(R"(
      _Pragma("unroll 1") for (int i = 0; i < turns; i += 2) {
        const float4* at = (const float4*)x + 64 * i;
        const float4 a = at[0], b = at[64 + )" +
                                          turn + R"(];
        sum += a.x + a.y + a.z + a.w + b.x + b.y + b.z + b.w;
      })",
                                      90, 0);
    return bench::bytes_in_flight(run.code, run.launch, [](const stand_in::LineProfile& line) {
      return line.traffic.empty() ? 0
                                  : static_cast<double>(line.traffic.begin()->second.load_bytes);
    });
  };
  CHECK(in_flight("0") == 2 * 16 * 32);
  CHECK(in_flight("(int)a.x") == 16 * 32);
}

TEST_CASE_METHOD(Session, "An array in local memory counts as a spill") {
  if (!has_nvrtc() || !has_nvdisasm()) return;
  const auto spills = [](const std::string& index) {
    const std::string body = R"(
      float kept[128];
      _Pragma("unroll") for (int i = 0; i < 128; ++i) kept[i] = sum = chain<1>(sum, *x);
      sum = kept[)" + index + "];";
    return bench::count_spills(run_profiled(body, 90).code);
  };
  CHECK(spills("turns") > 0);
  CHECK(spills("64") == 0);
}

}  // namespace
}  // namespace rowjit::test
