// Whole kernels from NVRTC against the host.
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <random>

#include "tests/stand_in/harness.hpp"
#include "tests/support/stand_in/profile.hpp"

namespace rowjit::test {
namespace {

using std::uint64_t;

// Both compilers get the same text.
#define EXPRESSIONS(X)                         \
  X(a / (b | 1));                              \
  X(a % 1000003);                              \
  X(Unsigned(a) / 7);                          \
  X(int(a) / 12);                              \
  X(int(a) % (int(b & 0xffff) + 1));           \
  X(int(a) >> (b & 31));                       \
  X(Long(a) >> (b & 63));                      \
  X(a << (b & 63));                            \
  X(Long(int(a)) * int(b));                    \
  X((a >> 13) & 0x7ff);                        \
  X(int(Unsigned(a) << 9) >> 20);              \
  X((Unsigned(a) << 5) | (Unsigned(a) >> 27)); \
  X(int(a) < int(b) ? int(a) : int(b));        \
  X(Unsigned(a) > Unsigned(b));                \
  X(short(a) + short(b >> 8));                 \
  X(Long(x * 1000));                           \
  X(int(x));                                   \
  X(Long(float(a) / 4));                       \
  X(Long(double(x) / (y + 0.1) * 1e6));        \
  X(x < y);                                    \
  X(!(x >= y));                                \
  X(Long(floorf(x)));                          \
  X(Long(rintf(y)));                           \
  X(Long(sqrtf(fabsf(x)) * 65536));            \
  X(Long(fmaf(x, y, x) * 4096));               \
  X(Long(copysignf(x, y) * 64));               \
  X(Long(fminf(x, y) * 64))

TEST_CASE_METHOD(Session, "Scalar expressions give the host's results") {
  if (!has_nvrtc()) return;
  using Unsigned = unsigned;
  using Long = long long;
  constexpr int kCount = 4096;
  constexpr uint64_t kEdges[] = {0,          1,          ~0ULL,      1ULL << 63,
                                 0x80000000, 0x7fffffff, 0xffffffff, 0x8000};
  std::mt19937_64 random(1);
  std::vector<uint64_t> inputs;
  std::vector<uint64_t> expected;
  for (int i = 0; i < kCount; ++i) {
    const uint64_t a = inputs.emplace_back(i < 64 ? kEdges[i / 8] : random());
    const uint64_t b = inputs.emplace_back(i < 64 ? kEdges[i % 8] : random());
    const float x = static_cast<float>(static_cast<int>(a)) / 65536;
    const float y = static_cast<float>(static_cast<int>(b)) / 65536;
#define EVALUATE(expression) expected.push_back(expression)
    EXPRESSIONS(EVALUATE);
  }
  std::string statements;
#define PRINT(expression) statements += "*out++ = (" #expression ");"
  EXPRESSIONS(PRINT);
  const std::string opening = R"(
    using Unsigned = unsigned; using Long = long long; using Word = unsigned long long;
    KERNEL k(const Word* in, Word* out, int each) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      Word a = in[2 * i], b = in[2 * i + 1];
      float x = int(a) / 65536.f, y = int(b) / 65536.f;
      out += i * each;)";
  const Kernel kernel(compile(opening + statements + "}", {"--fmad=false"}));
  const CUdeviceptr out = allocate(expected.size() * 8);
  must(kernel.run(kCount / 128, 128, upload(inputs), out,
                  static_cast<int>(expected.size() / kCount)));
  const bool agrees = download<uint64_t>(out, expected.size()) == expected;
  CHECK(agrees);
}

TEST_CASE_METHOD(Session, "A log-softmax staged in 64 KB of dynamic shared memory") {
  if (!has_nvrtc()) return;
  constexpr int kColumns = 16384;
  Kernel kernel(compile(R"(
    struct Arguments { const float* x; float* y; int columns; };
    template <class Combine>
    __device__ float reduce(float value, Combine combine) {
      __shared__ float partial[8];
      for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(~0U, value, step));
      if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
      __syncthreads();
      value = partial[0];
      for (int i = 1; i < 8; ++i) value = combine(value, partial[i]);
      return value;
    }
    KERNEL __launch_bounds__(256) k(const __grid_constant__ Arguments p) {
      extern __shared__ float row[];
      float top = -1e30f, sum = 0;
      const float* x = p.x + blockIdx.x * p.columns;
      for (int c = threadIdx.x; c < p.columns; c += 256) top = fmaxf(top, row[c] = x[c]);
      top = reduce(top, [](float a, float b) { return fmaxf(a, b); });
      for (int c = threadIdx.x; c < p.columns; c += 256) sum += expf(row[p.columns - 1 - c] - top);
      sum = logf(reduce(sum, [](float a, float b) { return a + b; }));
      for (int c = threadIdx.x; c < p.columns; c += 256) {
        p.y[blockIdx.x * p.columns + c] = row[c] - top - sum;
      }
    })",
                        {"--ftz=true"}));
  std::vector<float> x(2 * kColumns);
  for (int i = 0; i < std::ssize(x); ++i) x[i] = 100 + 3 * std::sin(static_cast<float>(i));
  const struct {
    CUdeviceptr x, y;
    int columns;
  } arguments = {upload(x), allocate(x.size() * 4), kColumns};
  kernel.shared_bytes = kColumns * 4;
  expect_error(kernel.launch(2, 256, arguments), CUDA_ERROR_INVALID_VALUE, "opted in");
  must(cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                          kColumns * 4));
  must(kernel.run(2, 256, arguments));
  const std::vector<float> y = download<float>(arguments.y, x.size());
  int wrong = 0;
  for (const int first : {0, kColumns}) {
    double sum = 0;
    for (int i = first; i < first + kColumns; ++i) sum += std::exp(double{x[i]});
    for (int i = first; i < first + kColumns; ++i) {
      wrong += std::fabs(y[i] - (x[i] - std::log(sum))) < 4e-6 ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
  kernel.shared_bytes -= 1;
  expect_error(kernel.run(2, 256, arguments), CUDA_ERROR_ILLEGAL_ADDRESS,
               "shared access out of bounds");
}

TEST_CASE_METHOD(Session,
                 "One generic address reaches parameters, and local, shared and global memory") {
  if (!has_nvrtc()) return;
  const Kernel kernel(compile(R"(
    struct Table { int values[8]; };
    KERNEL k(const __grid_constant__ Table table, int* y) {
      __shared__ int shared[32];
      int t = threadIdx.x, local[8];
      for (int i = 0; i < 8; ++i) local[i] = 100 * t + i;
      shared[t] = -t;
      __syncwarp();
      const int* places[] = {table.values, local, shared, y + 32};
      y[t] = places[t % 4][t / 4] + table.values[t % 8];
    })"));
  const std::array<int, 8> table = {10, 20, 30, 40, 50, 60, 70, 80};
  std::vector<int> expected(32);
  for (int t = 0; t < 32; ++t) {
    const int values[] = {table[t / 4], 100 * t + t / 4, -(t / 4), 7};
    expected[t] = values[t % 4] + table[t % 8];
  }
  const CUdeviceptr y = upload(std::vector(40, 7));
  must(kernel.run(1, 32, table, y));
  CHECK(download<int>(y, 32) == expected);
}

TEST_CASE_METHOD(Session, "A hash table of atomics counts its keys") {
  if (!has_nvrtc()) return;
  constexpr int kKeys = 5001;
  constexpr int kSlots = 512;
  const Kernel kernel(compile(R"(
    using Key = unsigned long long;
    KERNEL k(const Key* keys, int count, Key* table, unsigned* counts) {
      const int i = blockIdx.x * 256 + threadIdx.x;
      const unsigned live = __ballot_sync(~0U, i < count);
      if (i >= count) return;
      const Key key = keys[i];
      const unsigned peers = __match_any_sync(live, key);
      const int leader = __ffs(peers) - 1;
      unsigned slot = key * 0x9e3779b97f4a7c15 >> 55;
      if (threadIdx.x % 32 == leader) {
        for (Key seen; (seen = atomicCAS(table + slot, 0, key)) != 0 && seen != key;) {
          slot = (slot + 1) % 512;
        }
      }
      atomicAdd(counts + __shfl_sync(peers, slot, leader), 1);
    })"));
  std::mt19937_64 random(2);
  std::vector<uint64_t> keys(kKeys);
  std::map<uint64_t, unsigned> expected;
  for (uint64_t& key : keys) ++expected[key = (random() % 500) << 32 | 7];
  const CUdeviceptr table = upload(std::vector<uint64_t>(kSlots));
  const CUdeviceptr tallies = upload(std::vector<unsigned>(kSlots));
  must(kernel.run((kKeys + 255) / 256, 256, upload(keys), kKeys, table, tallies));
  std::map<uint64_t, unsigned> found;
  const std::vector<uint64_t> slots = download<uint64_t>(table, kSlots);
  const std::vector<unsigned> numbers = download<unsigned>(tallies, kSlots);
  for (int i = 0; i < kSlots; ++i) {
    if (slots[i] != 0) found[slots[i]] = numbers[i];
  }
  CHECK(found == expected);
}

TEST_CASE_METHOD(Session, "Blocks that take turns exchange words without fences") {
  if (!has_nvrtc()) return;
  const Kernel kernel(compile(R"(
    KERNEL __launch_bounds__(1024, 2) k(volatile unsigned long long* boxes, unsigned* sums) {
      unsigned value = blockIdx.x;
      for (unsigned long long round = 1; round <= 5; ++round) {
        auto* own = boxes + round % 2 * 16;
        if (threadIdx.x == 0) own[blockIdx.x] = round << 32 | value;
        unsigned long long word = 0;
        if (threadIdx.x % 32 < gridDim.x) while ((word = own[threadIdx.x % 32]) >> 32 != round) {}
        value = __reduce_add_sync(~0U, unsigned(word));
        __syncthreads();
      }
      if (threadIdx.x == 0) sums[blockIdx.x] = value;
    })"));
  configure(&stand_in::Config::resident_blocks, 16);
  const CUdeviceptr boxes = upload(std::vector<uint64_t>(32));
  const CUdeviceptr sums = allocate(64);
  must(kernel.run(16, 1024, boxes, sums));
  CHECK(download<unsigned>(sums, 16) == std::vector(16, 120U * 16 * 16 * 16 * 16));
}

TEST_CASE_METHOD(Session, "The registers in a cubin limit what can be resident") {
  if (!has_nvrtc()) return;
  // 100 values are live across the barrier: over 64 registers a thread, and under 128.
  const Kernel kernel(compile(R"(
    KERNEL k(volatile float* y) {
      float held[100];
      #pragma unroll
      for (int i = 0; i < 100; ++i) held[i] = y[i];
      __syncthreads();
      #pragma unroll
      for (int i = 0; i < 100; ++i) y[i] = held[i];
    })"));
  const CUdeviceptr y = upload(std::vector<float>(100));
  expect_error(kernel.launch(1, 1024, y), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "registers");
  CHECK(kernel.resident_blocks(512) == 1);
  CHECK(kernel.run(8, 512, y) == CUDA_SUCCESS);
}

TEST_CASE_METHOD(Session, "Offsets beyond 2^32 elements work, in memory that is barely touched") {
  constexpr uint64_t kGib = uint64_t{1} << 30;
  const CUdeviceptr memory = allocate(40 * kGib);
  const Kernel kernel(ptx_kernel(
      "cvt.u64.u32 d0, thread; shl.b64 d0, d0, 30; add.u64 d0, d0, base; st.u32 [d0], thread;"));
  must(kernel.run(1, 40, memory));
  CHECK(download<int>(memory + 39 * kGib, 1)[0] == 39);
  CHECK(download<int>(memory + 7 * kGib, 1)[0] == 7);
  expect_error(kernel.run(1, 41, memory), CUDA_ERROR_ILLEGAL_ADDRESS, "thread 40");
  CUdeviceptr more = 0;
  expect_error(cuMemAlloc(&more, 41 * kGib), CUDA_ERROR_OUT_OF_MEMORY, "memory left");
}

TEST_CASE_METHOD(Session, "Traffic is counted in bytes and sectors") {
  const CUdeviceptr memory = upload(std::vector<int>(2048));
  // A strided load, a broadcast, a falling one, and a dense store 4 bytes off a sector.
  const Kernel kernel(ptx_kernel(R"(
    mad.wide.u32 d0, thread, 64, base; ld.global.u32 r0, [d0]; ld.global.u64 d1, [base];
    mad.wide.s32 d0, thread, -4, base; ld.global.u32 r0, [d0+124]; st.global.u32 [own+4100], r0;)"));
  const auto measure = [&](CUdeviceptr address, uint64_t bytes) {
    control().watch_traffic(address, bytes);
    must(kernel.run(1, 32, memory));
    stand_in::Traffic traffic;
    control().get_traffic(&traffic);
    return std::vector{traffic.load_bytes, traffic.load_sectors, traffic.store_bytes,
                       traffic.store_sectors};
  };
  CHECK(measure(memory + 1024, 1024) == std::vector<uint64_t>{64, 16, 0, 0});
  CHECK(measure(0, 0) == std::vector<uint64_t>{128 + 256 + 128, 32 + 1 + 4, 128, 5});
}

TEST_CASE_METHOD(Session, "a recorded launch has the runs and the traffic of each line") {
  const CUdeviceptr memory = upload(std::vector<uint32_t>(256));
  const Kernel kernel(ptx_kernel(R"(
    mad.wide.u32 d0, thread, 16, base; mov.u32 r0, 0;
    again: ld.global.u64 d1, [d0];
    add.u32 r0, r0, 1; setp.lt.u32 p0, r0, 3; @p0 bra again;
    setp.lt.u32 p0, thread, 32; @p0 st.global.u32 [d0], r0;)"));
  std::vector<stand_in::LaunchProfile> launches;
  control().record_launches(&launches);
  const CUresult result = kernel.run(1, 64, memory);
  control().record_launches(nullptr);
  must(result);
  must(kernel.run(1, 64, memory));
  REQUIRE(launches.size() == 1);
  CHECK(launches[0].threads == 64);
  std::vector<std::vector<uint64_t>> accesses;
  for (const auto& [number, line] : launches[0].lines) {
    for (const auto& [key, traffic] : line.traffic) {
      accesses.push_back({static_cast<uint64_t>(line.runs), key.first - memory,
                          static_cast<uint64_t>(key.second), traffic.load_bytes,
                          traffic.store_bytes});
    }
  }
  CHECK(accesses == std::vector<std::vector<uint64_t>>{{6, 0, 8, 1536, 0}, {2, 0, 4, 0, 128}});
}

}  // namespace
}  // namespace rowjit::test
