// What all the threads of a cooperative launch do together: wait, count and sort.

constexpr int kGridWarps = kGridThreads / 32;

DEVICE unsigned load_relaxed(const unsigned* from) {
  unsigned value;
  asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}

// The lanes of `among` whose value is the same as this lane's.
template <class Value>
DEVICE unsigned peers_of(Value value, bool among) {
  return __match_any_sync(~0U, value) & __ballot_sync(~0U, among);
}
DEVICE int first_lane(unsigned lanes) { return __ffs(lanes) - 1; }
DEVICE int own_lane() { return threadIdx.x % 32; }

struct Scan {
  int before, total;
};

// The sum of `value` over the block's earlier threads, and over all of them.
DEVICE Scan scan_block(int value) {
  __shared__ int of_warps[kGridWarps];
  const auto scan_warp = [](int sum) {
    EACH(level, 5) {
      const int earlier = __shfl_up_sync(~0U, sum, 1 << level);
      if (own_lane() >= 1 << level) sum += earlier;
    }
    return sum;
  };
  const int within = scan_warp(value), warp = threadIdx.x / 32;
  if (own_lane() == 31) of_warps[warp] = within;
  __syncthreads();
  const int own = of_warps[own_lane()], through = scan_warp(own);
  __syncthreads();
  return {__shfl_sync(~0U, through - own, warp) + within - value, __shfl_sync(~0U, through, 31)};
}

// A key above, and what goes with it below.
DEVICE u64 pair_of(unsigned key, int item) { return (u64)key << 32 | (unsigned)item; }
DEVICE int key_of(u64 pair) { return (int)(pair >> 32); }
DEVICE int item_of(u64 pair) { return (int)pair; }

struct Grid {
  unsigned* arrivals;  // Zero at the launch.
  int* histograms;     // kDigits for each block.
  unsigned awaited = 0;

  DEVICE bool is_first_thread() const { return blockIdx.x == 0 && threadIdx.x == 0; }

  DEVICE void wait() {
    awaited += gridDim.x;
    __syncthreads();
    if (threadIdx.x == 0 && gridDim.x > 1) {
      __threadfence();
      atomicAdd(arrivals, 1);
      while (load_relaxed(arrivals) < awaited) continue;
      __threadfence();
    }
    __syncthreads();
  }

  // Each of `groups` takes a run of [0, size), in order, `width` at a time. All its threads make
  // the same calls of visit(i, within).
  template <class Visit>
  static DEVICE void each_in_runs(int size, int groups, int group, int width, Visit visit) {
    const int run = ((size + groups - 1) / groups + 31) / 32 * 32;
    const int end = min(size, (group + 1) * run);
#pragma unroll 1
    for (int first = group * run; first < end; first += width) {
      const int i = first + threadIdx.x % width;
      visit(i, i < end);
    }
  }

  template <class Visit>
  DEVICE void each(int size, Visit visit) const {
    each_in_runs(size, gridDim.x, blockIdx.x, kGridThreads, visit);
  }

  // A stable sort by radix, over the digits of the keys that have a bit of `bits`. The pairs move
  // back and forth, and end up in `pairs`.
  DEVICE void sort(u64*& pairs, u64*& spare, int size, unsigned bits) {
    __shared__ int before_warp[kGridWarps][kDigits], before_block[kDigits];
    int* const own = before_warp[threadIdx.x / 32];
#pragma unroll 1
    for (int shift = 0; shift < 32; shift += 8) {
      if ((bits >> shift) % kDigits == 0) continue;
      const auto walk = [&](bool moves) {
        const int warp = blockIdx.x * kGridWarps + threadIdx.x / 32;
        each_in_runs(size, gridDim.x * kGridWarps, warp, 32, [&](int i, bool within) {
          const u64 pair = within ? pairs[i] : 0;
          const int digit = (pair >> (32 + shift)) % kDigits;
          const unsigned peers = peers_of(digit, within);
          const int earlier = own[digit], rank = __popc(peers & ((1U << own_lane()) - 1));
          if (moves && within) spare[before_block[digit] + earlier + rank] = pair;
          __syncwarp();
          if (within && rank == 0) own[digit] = earlier + __popc(peers);
          __syncwarp();
        });
      };
      EACH(i, kDigits / 32) own[32 * i + own_lane()] = 0;
      __syncwarp();
      walk(false);
      __syncthreads();
      if (threadIdx.x < kDigits) {
        int sum = 0;
#pragma unroll 8
        for (int warp = 0; warp < kGridWarps; ++warp) {
          const int count = before_warp[warp][threadIdx.x];
          before_warp[warp][threadIdx.x] = sum;
          sum += count;
        }
        histograms[blockIdx.x * kDigits + threadIdx.x] = sum;
      }
      wait();
      place_digits(before_block);
      walk(true);
      wait();
      u64* const sorted = spare;
      spare = pairs;
      pairs = sorted;
    }
  }

  // Where this block's first pair of each digit goes. Four threads add up each digit.
  DEVICE void place_digits(int* places) const {
    const int digit = threadIdx.x / 4;
    int earlier = 0, all = 0;
#pragma unroll 8
    for (int block = threadIdx.x % 4; block < gridDim.x; block += 4) {
      const int count = histograms[block * kDigits + digit];
      all += count;
      if (block < blockIdx.x) earlier += count;
    }
    EACH(level, 2) earlier += __shfl_xor_sync(~0U, earlier, 1 << level);
    const int lower_digits = scan_block(all).before;
    if (threadIdx.x % 4 == 0) places[digit] = lower_digits + earlier;
    __syncthreads();
  }
};
