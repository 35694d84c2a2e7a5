// Faults planted in kernels, most of them beside the repaired kernel, which must pass.
#include <sstream>

#include "tests/stand_in/harness.hpp"

namespace rowjit::test {
namespace {

using stand_in::Config;

constexpr int kFloats = 1024;

struct Planted {
  /// The body of k(float* y, bool fix), where t is the thread, b the block, and s 64 shared floats.
  std::string body;
  std::string diagnostic;
  CUresult code = CUDA_ERROR_LAUNCH_FAILED;
  unsigned blocks = 1;
  int resident_blocks = 1;
};

/// A verdict must not depend on the order in which warps and blocks run.
void check(const std::vector<Planted>& faults) {
  if (!has_nvrtc()) return;
  const std::vector<float> zeros(kFloats);
  for (const Planted& planted : faults) {
    CAPTURE(planted.body);
    const Kernel kernel(
        compile("KERNEL k(float* y, bool fix) { __shared__ __align__(16) float s[64];"
                "int t = threadIdx.x, b = blockIdx.x; volatile int* flag = (int*)y + 1000;" +
                planted.body + "}"));
    configure(&Config::resident_blocks, planted.resident_blocks);
    for (const int reverse : {0, 1}) {
      CAPTURE(reverse);
      configure(&Config::reverse, reverse);
      expect_error(kernel.run(planted.blocks, 64, upload(zeros), false), planted.code,
                   planted.diagnostic);
      must(kernel.run(planted.blocks, 64, upload(zeros), true));
    }
  }
}

TEST_CASE_METHOD(Session, "Races in shared memory") {
  const std::string filled = "s[t] = 0; __syncthreads();";
  check({
      {filled + "s[t] = t; if (fix) __syncthreads(); y[t] = s[t ^ 32];", "shared race"},
      {filled +
           "y[t] = s[t ^ 32]; if (fix) __syncthreads(); s[t] = t; __syncthreads(); y[t] += s[0];",
       "shared race"},
      {"s[t] = t; if (fix) __syncwarp(); y[t] = s[t ^ 1];", "shared race with a write"},
      {filled + "s[t] = t; __syncwarp(); y[t] = s[t ^ (fix ? 16 : 32)];", "shared race"},
      {"s[t] = t; __syncwarp(0xffff << (t & 16)); y[t] = s[t ^ (fix ? 8 : 16)];", "shared race"},
      {"s[t] = t; if (fix) __syncwarp(); else y[t] = __shfl_sync(~0U, t, 0); y[t] += s[t ^ 1];",
       "shared race"},
      {filled + "if (fix) atomicAdd(s, 1); else s[0] += 1; __syncthreads(); y[t] = s[0];",
       "shared race"},
      {filled + R"(s[t] = t; asm volatile("bar.sync %0, %1;" :: "r"(fix ? 1 : 1 + t / 32),
          "r"(fix ? 64 : 32) : "memory"); y[t] = s[t ^ 32];)",
       "shared race"},
  });
}

TEST_CASE_METHOD(Session, "Races in global memory") {
  check({
      {"y[fix ? t : t / 2] = t;", "global race with a write by thread"},
      {"y[t] = t; if (fix) __syncthreads(); y[64 + t] = y[t ^ 32];", "global race"},
      {"y[fix ? b * 64 + t : t] = b;", "another block", CUDA_ERROR_LAUNCH_FAILED, 2},
      // Every block reads, and only the last to do so writes.
      {"float v = y[0]; __syncthreads(); if (b == 1 && t == 0) y[fix] = v + 1;", "global race",
       CUDA_ERROR_LAUNCH_FAILED, 2},
      // To the byte, after wider accesses to the same page.
      {"((float4*)y)[t] = make_float4(1, 2, 3, t); ((char*)y)[16 * t + (fix ? 15 : 16)] = 1;",
       "global race"},
      {"if (fix || t > 0) atomicAdd(y, 1); else y[0] = 1;", "global race"},
      {"if (fix) atomicAdd(y, 1); else atomicAdd_block(y, 1);", "another block",
       CUDA_ERROR_LAUNCH_FAILED, 2},
      {"y[fix ? 64 + t : t] = __ldg(y + t) + 1;", "non-coherent"},
      {"y[t] = t; __syncthreads(); y[128 + t] = __ldg(y + (t ^ (fix ? 64 : 1)));", "non-coherent"},
  });
}

TEST_CASE_METHOD(Session, "Blocks pass data on only through a fence on each side") {
  const auto exchange = [](const std::string& release, const std::string& acquire) {
    return Planted{"y[b * 64 + t] = t; __syncthreads(); if (t == 0) {" + release +
                       "flag[b] = 1; while (flag[b ^ 1] == 0) {}" + acquire +
                       "} __syncthreads(); y[128 + b * 64 + t] = y[(b ^ 1) * 64 + t];",
                   "another block", CUDA_ERROR_LAUNCH_FAILED, 2, 2};
  };
  check({
      exchange("if (fix) __threadfence();", "__threadfence();"),
      exchange("__threadfence();", "if (fix) __threadfence();"),
      exchange("if (fix) __threadfence(); else __threadfence_block();", "__threadfence();"),
  });
}

TEST_CASE_METHOD(Session, "Every round of a grid's barrier needs both of its fences") {
  // Round 1 lets each block read what the next wrote, and round 2 lets that one overwrite it.
  const auto without = [](const std::string& left_out) {
    return Planted{"const auto wait = [&](int round) { const int left_out = fix ? 0 : " + left_out +
                       R"(; __syncthreads();
        if (t == 0) {
          if (left_out != round) __threadfence();
          atomicAdd((int*)flag, 1);
          while (*flag < 3 * round) {}
          if (left_out != -round) __threadfence();
        }
        __syncthreads(); };
      y[b * 64 + t] = t; wait(1);
      const float v = y[(b + 1) % 3 * 64 + (t ^ 32)]; wait(2);
      y[b * 64 + t] = v;)",
                   "global race", CUDA_ERROR_LAUNCH_FAILED, 3, 3};
  };
  check({without("1"), without("-1"), without("2"), without("-2")});
}

TEST_CASE_METHOD(Session, "The last to arrive at a counter may read what the others left") {
  // A tree of two levels, with a leaf in each of four blocks.
  const auto without = [](const std::string& left_out) {
    return Planted{"const int left_out = fix ? 0 : " + left_out + R"(;
      float sum = t;
      for (int level = 1, node = b; level <= 2; ++level) {
        y[node * 64 + t] = sum;
        node &= -2 * level;
        if (left_out != level) __threadfence();
        if (atomicAdd((int*)y + 512 + (node + level) * 64 + t, 1) == 0) return;
        if (left_out != -level) __threadfence();
        sum = y[node * 64 + t] + y[(node + level) * 64 + t];
      }
      y[256 + t] = sum;)",
                   "another block", CUDA_ERROR_LAUNCH_FAILED, 4};
  };
  check({without("1"), without("-1"), without("2"), without("-2")});
  // Each warp reads a word, and the last to arrive overwrites it.
  const auto overwrite = [](const std::string& release, const std::string& acquire) {
    return Planted{"if (t % 32 != 0) return; const float v = y[0];" + release +
                       "if (atomicAdd((int*)flag, 1) != 1) { y[1] = v; return; }" + acquire +
                       "y[0] = v + 1;",
                   "global race with a read"};
  };
  check({overwrite("if (fix) __threadfence();", "__threadfence();"),
         overwrite("__threadfence();", "if (fix) __threadfence();")});
}

TEST_CASE_METHOD(Session, "Barriers and shuffles that threads do not agree on") {
  check({
      {R"(if (fix || t < 32) __syncthreads(); else asm volatile("bar.sync 0; // Another.");
          y[t] = 1;)",
       "divergent barrier"},
      {"if (fix || t % 2) __syncthreads(); y[t] = 1; __syncthreads();", "divergent barrier"},
      {R"(asm volatile("bar.sync 1, %0;" :: "r"(fix ? 64 : 96));)", "deadlock"},
      {"float v = t; if (t < 16) v = __shfl_xor_sync(fix ? 0xffff : ~0U, v, 1); __syncthreads();"
       "y[t] = v;",
       "deadlock"},
      {"y[t] = __shfl_xor_sync(fix ? ~0U : 0xffff, t, 1);", "leaves out the lane itself"},
      {"if (t < 16) y[t] = __shfl_xor_sync(0xffff, t, fix ? 8 : 16);", "shuffle from lane 16"},
      {"if (!fix && t == 7) return; y[t] = __shfl_xor_sync(~0U, t, 1);", "shuffle from lane 7"},
  });
}

TEST_CASE_METHOD(Session, "Bad addresses") {
  constexpr CUresult kIllegal = CUDA_ERROR_ILLEGAL_ADDRESS;
  check({
      {"((float4*)(y + 4 - !fix))[t] = make_float4(t, 1, 2, 3);", "misaligned 16-byte access",
       CUDA_ERROR_MISALIGNED_ADDRESS},
      {"if (t == 0) ((char*)y)[4096 - fix] = 1;", "1 bytes at offset 4096 of 4096", kIllegal},
      {"y[t - !fix] = 1;", "at offset -4 of 4096", kIllegal},
      {"s[t + !fix] = t; __syncthreads(); y[t] = s[1];", "shared access out of bounds", kIllegal},
      {"(fix ? y : (float*)0x7f0000001000)[t] = 1;", "not device memory", kIllegal},
      {"volatile float a[4]; for (int i = 0; i < 5 - fix; ++i) a[i + b] = i; y[t] = a[t % 4];",
       "local access out of bounds", kIllegal},
      {"if (fix || t != 9) s[t] = t; __syncthreads(); y[t] = s[63 - t];", "uninitialised shared"},
      // What an earlier block left there does not count.
      {"if (fix || b != 1) s[t] = t; __syncthreads(); y[b * 64 + t] = s[63 - t];",
       "uninitialised shared", CUDA_ERROR_LAUNCH_FAILED, 3},
      {"if (!fix) __trap();", "trap"},
  });
}

TEST_CASE_METHOD(Session, "Loops that do not end") {
  constexpr CUresult kTimeout = CUDA_ERROR_LAUNCH_TIMEOUT;
  check({
      {"if (t == 0) flag[b] = 1; while (flag[fix ? b : b ^ 1] == 0) {}", "no room to start",
       kTimeout, 2},
      {"if (t == 0) flag[b] = 1; while (flag[fix ? b ^ 1 : 2] == 0) {}", "no thread will change",
       kTimeout, 2, 2},
      // A lane that spins lets the others of its warp run.
      {"if (t == 0) { while (*flag == 0) {} } else if (t == 1) *flag = fix;", "deadlock", kTimeout},
  });
  expect_error(Kernel(ptx_kernel("again: bra again;")).run(1, 1, CUdeviceptr{}), kTimeout,
               "does not end");
}

TEST_CASE_METHOD(Session, "A block may wait only for one that has started") {
  // Each waits for a neighbour: by its index, or by a ticket that it draws as it starts.
  const auto chain = [](const std::string& index, int resident_blocks) {
    return Planted{"if (t != 0) return; const int place = fix ? atomicAdd((int*)y, 1) : " + index +
                       "; while (place > 0 && flag[place - 1] == 0) {} flag[place] = 1;",
                   "no room to start", CUDA_ERROR_LAUNCH_TIMEOUT, 5, resident_blocks};
  };
  check({chain("b", 1), chain("4 - b", 1), chain("b", 2), chain("4 - b", 2)});
}

TEST_CASE_METHOD(Session, "Uninitialised global memory is known to the byte, and through copies") {
  const Kernel kernel(increment_ptx());
  const CUdeviceptr first = allocate(128);
  const CUdeviceptr second = allocate(132);
  must(cuMemsetD8(first, 0, 127));
  must(cuMemcpyDtoD(second + 4, first, 128));
  must(kernel.run(1, 31, second + 4));
  expect_error(kernel.run(1, 32, second + 4), CUDA_ERROR_LAUNCH_FAILED,
               "thread 31: read of uninitialised global");
  CHECK(download<unsigned>(first + 124, 1)[0] == 0xff000000);
}

TEST_CASE_METHOD(Session, "A fault is sticky in its context, and says where it was") {
  if (!has_nvrtc()) return;
  const Kernel kernel(compile("KERNEL k(float* y) {\n\n y[blockIdx.x * 64 + threadIdx.x] = 1; }",
                              {"-arch=compute_90"}));
  const CUdeviceptr memory = allocate(400);
  const std::int64_t faults = counts().faults;
  CHECK(kernel.run(2, 64, memory) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(kernel.launch(1, 1, memory) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(cuMemFree(memory) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(counts().faults == faults + 1);
  CUcontext other = push_new_context(0);
  CHECK(cuCtxSynchronize() == CUDA_SUCCESS);
  must(cuCtxDestroy(other));

  const std::string diagnostic = control().diagnostic();
  std::ostringstream address;
  address << std::hex << memory + 400;
  for (const std::string& part : {std::string("kernel k, block 1, thread 36"), address.str(),
                                  std::string("source line 3"), std::string("st.global")}) {
    CAPTURE(diagnostic, part);
    CHECK(contains(diagnostic, part));
  }
  control().clear_fault();
  CHECK(kernel.run(1, 64, memory) == CUDA_SUCCESS);
}

}  // namespace
}  // namespace rowjit::test
