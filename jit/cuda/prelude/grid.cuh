// What the blocks of a grid do together: take the parts of a step, count and sort.
//
// A kernel is a series of steps, each with as many parts as the grid has blocks. A part belongs to
// whichever block draws its ticket, and tickets are drawn in order. So when a block waits for a
// step, each part of it is with a block that has started. One block can do them all, if the GPU has
// no room for more.

constexpr int kGridWarps = kGridThreads / 32;

DEVICE unsigned load_relaxed(const unsigned* from) {
  unsigned value;
  asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}
DEVICE u64 load_relaxed(const u64* from) {
  u64 value;
  asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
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
  // Zero at the launch. It counts the parts that are done above, and the tickets drawn below.
  u64* progress;
  int* histograms;  // kDigits for each part.
  int part = 0;
  unsigned ticket = 0;
  unsigned end = 0, awaited = 0;  // The tickets of the steps so far, and of those waited for.
  unsigned done = 0;              // As thread 0 last saw it.

  DEVICE bool is_alone() const { return gridDim.x == 1; }
  // Within a step.
  DEVICE bool is_first_thread() const { return part == 0 && threadIdx.x == 0; }

  DEVICE void draw_ticket(unsigned parts_done) {
    __shared__ unsigned drawn;
    __syncthreads();
    if (is_alone()) {
      ticket += parts_done;
      return;
    }
    if (threadIdx.x == 0) {
      if (parts_done != 0) __threadfence();
      const u64 before = atomicAdd(progress, pair_of(parts_done, 1));
      drawn = item_of(before);
      done = key_of(before) + parts_done;
    }
    __syncthreads();
    ticket = drawn;
  }

  // Until the steps so far are done, and what they wrote can be read.
  DEVICE void wait() {
    if (is_alone() || awaited == end) return;
    awaited = end;
    if (threadIdx.x == 0) {
      while (done < end) done = key_of(load_relaxed(progress));
      __threadfence();
    }
    __syncthreads();
  }

  // Every block must come to the same steps. It may get any number of the parts of each.
  template <class Work>
  DEVICE void step(Work work) {
    wait();
    end += gridDim.x;
#pragma unroll 1
    while (ticket < end) {
      part = ticket - (end - gridDim.x);
      work();
      draw_ticket(1);
    }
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

  // The run of this part.
  template <class Visit>
  DEVICE void each(int size, Visit visit) const {
    each_in_runs(size, gridDim.x, part, kGridThreads, visit);
  }

  // A stable sort by radix, over the digits of the keys that have a bit of `bits`. The pairs move
  // back and forth, and end up in `pairs`.
  DEVICE void sort(u64*& pairs, u64*& spare, int size, unsigned bits) {
    __shared__ int before_warp[kGridWarps][kDigits], before_part[kDigits];
    int* const own = before_warp[threadIdx.x / 32];
#pragma unroll 1
    for (int shift = 0; shift < 32; shift += 8) {
      if ((bits >> shift) % kDigits == 0) continue;
      const auto walk = [&](bool moves) {
        const int warp = part * kGridWarps + threadIdx.x / 32;
        each_in_runs(size, gridDim.x * kGridWarps, warp, 32, [&](int i, bool within) {
          const u64 pair = within ? pairs[i] : 0;
          const int digit = (pair >> (32 + shift)) % kDigits;
          const unsigned peers = peers_of(digit, within);
          const int earlier = own[digit], rank = __popc(peers & ((1U << own_lane()) - 1));
          if (moves && within) spare[before_part[digit] + earlier + rank] = pair;
          __syncwarp();
          if (within && rank == 0) own[digit] = earlier + __popc(peers);
          __syncwarp();
        });
      };
      // Fills in before_warp. Each of the first threads gets the part's count of a digit.
      int counted = -1;
      const auto count_digits = [&] {
        counted = part;
        EACH(i, kDigits / 32) own[32 * i + own_lane()] = 0;
        __syncwarp();
        walk(false);
        __syncthreads();
        int sum = 0;
        if (threadIdx.x >= kDigits) return sum;
#pragma unroll 8
        for (int warp = 0; warp < kGridWarps; ++warp) {
          const int count = before_warp[warp][threadIdx.x];
          before_warp[warp][threadIdx.x] = sum;
          sum += count;
        }
        return sum;
      };
      step([&] {
        const int count = count_digits();
        if (threadIdx.x < kDigits) histograms[part * kDigits + threadIdx.x] = count;
      });
      step([&] {
        if (counted != part) count_digits();
        place_digits(before_part);
        walk(true);
      });
      u64* const sorted = spare;
      spare = pairs;
      pairs = sorted;
    }
  }

  // Where this part's first pair of each digit goes. Four threads add up each digit.
  DEVICE void place_digits(int* places) const {
    const int digit = threadIdx.x / 4;
    int earlier = 0, all = 0;
#pragma unroll 8
    for (int other = threadIdx.x % 4; other < gridDim.x; other += 4) {
      const int count = histograms[other * kDigits + digit];
      all += count;
      if (other < part) earlier += count;
    }
    EACH(level, 2) earlier += __shfl_xor_sync(~0U, earlier, 1 << level);
    const int lower_digits = scan_block(all).before;
    if (threadIdx.x % 4 == 0) places[digit] = lower_digits + earlier;
    __syncthreads();
  }
};
