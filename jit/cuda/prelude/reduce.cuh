// Reductions. Their order follows from the Tiling alone: the elements of a chunk, the chunks of a
// batch, the batches, then the lanes of a warp pairwise, the warps pairwise, and the blocks.

// The identity of a sum is -0, as +0 would change -0.
DEVICE float identity(bool is_max) { return is_max ? -infinity() : -0.0f; }
DEVICE float combined(bool is_max, float a, float b) { return is_max ? fmaxf(a, b) : a + b; }

template <int kCount>
DEVICE float pairwise(bool is_max, float (&terms)[kCount]) {
  EACH(level, 5) EACH(i, kCount) {
    const int other = i + (1 << level);
    if (i % (2 << level) == 0 && other < kCount)
      terms[i] = combined(is_max, terms[i], terms[other]);
  }
  return terms[0];
}

// Over the lanes of a warp that lie a multiple of kNear, and less than kFar, apart.
template <int kNear, int kFar>
DEVICE float across_warp(bool is_max, float value) {
  EACH(level, 5) {
    if (1 << level < kNear || 1 << level >= kFar) continue;
    value = combined(is_max, value, __shfl_xor_sync(~0U, value, 1 << level));
  }
  return value;
}

// A long chain. Knuth's two-sum keeps what rounding takes from a sum.
struct Chain {
  float rounded, lost;

  DEVICE void start(bool is_max) { rounded = identity(is_max), lost = -0.0f; }
  DEVICE void add(bool is_max, float term) {
    const float next = combined(is_max, rounded, term), part = next - rounded;
    lost += (rounded - (next - part)) + (term - part);
    rounded = next;
  }
  // A sum that is infinite has lost a NaN, and must not get it back.
  DEVICE float value(bool is_max) const {
    return is_max || lost != lost || lost == 0 ? rounded : rounded + lost;
  }
};

// The blocks of a team tell each other their results through global memory. A value and its
// sequence number share one word, so no fence is needed. Two sets of boxes take turns: a block can
// be only one exchange ahead of another. The launch is cooperative, so all of them are running.
template <int kEntries, class Thread>
DEVICE float across_blocks(Thread& thread, bool is_max, float value) {
  __shared__ float gathered[Thread::kMostBlocks * kEntries];
  const unsigned sequence = ++thread.exchanges;
  const int blocks = thread.blocks();
  u64* const boxes =
      thread.call.mail + (2 * thread.team() + sequence % 2) * blocks * Thread::kBoxes;
  if (threadIdx.x < kEntries) {
    asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(boxes + thread.block() * kEntries +
                                                             threadIdx.x),
                 "l"((u64)sequence << 32 | __float_as_uint(value))
                 : "memory");
  }
  __syncwarp();
#pragma unroll 1
  for (int box = threadIdx.x; box < blocks * kEntries; box += Thread::kThreads) {
    u64 word;
    do {
      asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];"
                   : "=l"(word)
                   : "l"(boxes + box)
                   : "memory");
    } while (word >> 32 != sequence);
    gathered[box] = __uint_as_float((unsigned)word);
  }
  __syncthreads();
  Chain total;
  total.start(is_max);
  if (threadIdx.x < kEntries) {
#pragma unroll 4
    for (int block = 0; block < blocks; ++block) {
      total.add(is_max, gathered[block * kEntries + threadIdx.x]);
    }
  }
  return total.value(is_max);
}

// Gives every lane of a row the reduction of all lanes' values. Bit i of `maxima` is for value i.
template <int kCount, class Thread>
DEVICE void across_lanes(Thread& thread, unsigned maxima, float (*values)[Thread::kRows]) {
  constexpr int kRows = Thread::kRows, kSide = Thread::kSide, kSpan = kSide * Thread::kLanes;
  EACH(i, kCount) EACH(r, kRows) {
    values[i][r] = across_warp<kSide, kSpan>(maxima >> i & 1, values[i][r]);
  }
  if constexpr (kSpan > 32) {
    // One thread finishes each entry: a value of a row of a unit. Either barrier also keeps the
    // next reduction from overwriting what this one has yet to read.
    constexpr int kWarps = kSpan / 32, kUnits = Thread::kUnits, kEntries = kCount * kRows * kUnits;
    static_assert(kEntries <= Thread::kThreads);
    __shared__ float of_warps[kWarps][kEntries], results[kEntries];
    const int own = threadIdx.x / kSpan * kSide + threadIdx.x % kSide;
    if (threadIdx.x % 32 < kSide) {
      EACH(i, kCount) EACH(r, kRows) {
        of_warps[threadIdx.x % kSpan / 32][(i * kRows + r) * kUnits + own] = values[i][r];
      }
    }
    __syncthreads();
    const bool finishes = threadIdx.x < kEntries;
    const bool is_max = maxima >> threadIdx.x % kEntries / (kRows * kUnits) & 1;
    float result = 0;
    if (finishes) {
      float terms[kWarps];
      EACH(warp, kWarps) terms[warp] = of_warps[warp][threadIdx.x];
      result = pairwise(is_max, terms);
    }
    if constexpr (Thread::kBlocks != 1) {
      if (thread.blocks() > 1) result = across_blocks<kEntries>(thread, is_max, result);
    }
    if (finishes) results[threadIdx.x] = result;
    __syncthreads();
    EACH(i, kCount) EACH(r, kRows) values[i][r] = results[(i * kRows + r) * kUnits + own];
  }
}

// The reductions of one sweep. Bit i of kMaxima says that number i is a maximum, and not a sum.
template <class Thread, int kCount, u64 kMaxima>
struct Reductions {
  using Slot = typename Thread::Slot;
  static constexpr int kRows = Thread::kRows;
  static constexpr bool kByChunk = !Thread::kStrided, kChained = Thread::kStorage != kRegisters;
  float chunk[kCount], batch[kCount][kRows];
  Chain chain[kCount][kRows];

  static DEVICE bool is_max(int i) { return kMaxima >> i & 1; }

  DEVICE void start() {
    EACH(i, kCount) EACH(r, kRows) {
      chunk[i] = batch[i][r] = identity(is_max(i));
      chain[i][r].start(is_max(i));
    }
  }

  DEVICE float& running(int i, int e) { return kByChunk ? chunk[i] : batch[i][e]; }
  DEVICE void update(int i, Slot slot, int e, float next) {
    if ((kByChunk && Thread::kWholeChunks) || slot.has(e)) running(i, e) = next;
  }
  DEVICE void add(int i, Slot slot, int e, float a) {
    update(i, slot, e, combined(is_max(i), running(i, e), a));
  }
  DEVICE void add_product(int i, Slot slot, int e, float a, float b) {
    update(i, slot, e, fmaf(a, b, running(i, e)));
  }

  DEVICE void end_slot(Slot slot) {
    EACH(i, kByChunk ? kCount : 0) {
      if (slot.has(0)) batch[i][0] = combined(is_max(i), batch[i][0], chunk[i]);
      chunk[i] = identity(is_max(i));
    }
  }

  DEVICE void end_batch() {
    EACH(i, kCount) EACH(r, kRows) {
      chain[i][r].add(is_max(i), batch[i][r]);
      batch[i][r] = identity(is_max(i));
    }
  }

  // A power of two of terms, scaled first and added pairwise: the mean of equal values is exact,
  // and none overflows.
  template <int kSlots>
  DEVICE void head_mean(int i, const Thread& thread, const float (&terms)[kSlots][Thread::kWidth]) {
    const int shift =
        31 - __clz((int)(thread.cols() < Thread::kHead ? thread.cols() : Thread::kHead));
    const float share = __int_as_float((127 - shift) << 23);
    EACH(r, kRows) {
      float scaled[kSlots * Thread::kColumns];
      EACH(k, kSlots) EACH(c, Thread::kColumns) {
        const bool within = thread.column(thread.slot(0, k)) + c < 1 << shift;
        scaled[k * Thread::kColumns + c] = within ? terms[k][r + c] * share : -0.0f;
      }
      chain[i][r].rounded = batch[i][r] = pairwise(false, scaled);
    }
  }

  DEVICE void finish(Thread& thread) {
    EACH(i, kChained ? kCount : 0) EACH(r, kRows) batch[i][r] = chain[i][r].value(is_max(i));
    // A few at a time, which bounds shared memory.
    constexpr int kAtOnce = Thread::kAtOnce, kRest = kCount % kAtOnce;
    if constexpr (kCount >= kAtOnce) {
      EACH(n, kCount / kAtOnce) {
        across_lanes<kAtOnce>(thread, kMaxima >> n * kAtOnce, batch + n * kAtOnce);
      }
    }
    if constexpr (kRest > 0) {
      across_lanes<kRest>(thread, kMaxima >> (kCount - kRest), batch + kCount - kRest);
    }
  }

  DEVICE float result(int i, int r) const { return batch[i][r]; }
};

// Adds the chunks of a block's units. The threads of the first unit get the sums.
template <class Thread>
DEVICE void across_units(float (&sums)[Thread::kWidth]) {
  constexpr int kLanes = Thread::kLanes, kStep = kLanes < 32 ? 32 : kLanes;
  __shared__ float of_threads[Thread::kWidth][Thread::kThreads];
  EACH(e, Thread::kWidth) of_threads[e][threadIdx.x] = across_warp<kLanes, 32>(false, sums[e]);
  __syncthreads();
  if (threadIdx.x < kLanes) {
    EACH(e, Thread::kWidth) {
      float terms[Thread::kThreads / kStep];
      EACH(i, Thread::kThreads / kStep) terms[i] = of_threads[e][threadIdx.x + i * kStep];
      sums[e] = pairwise(false, terms);
    }
  }
  __syncthreads();
}

// For each column, the sum over one part of the rows: every call.parts-th group. It stays in
// registers if the row does, and otherwise in the part's row of operand `i`, where it ends up.
template <class Thread>
struct PartialSums {
  using Slot = typename Thread::Slot;
  static constexpr bool kInRegisters = Thread::kStorage == kRegisters;
  const Thread& thread;
  int i;
  i64 part;
  float sums[Thread::kSlots][Thread::kWidth] = {};

  DEVICE char* row() const {
    return thread.operands[i].data + part * thread.operands[i].row_strides[0];
  }

  DEVICE void begin_slot(int k, Slot slot, i64 group) {
    if constexpr (!kInRegisters) {
      const auto chunk = thread.template read<f32, false>(i, row(), slot, group != part);
      EACH(e, Thread::kWidth) sums[k][e] = chunk[e];
    }
  }

  DEVICE void add_product(int k, int e, float a, float b) {
    if (thread.has_row(e)) sums[k][e] = fmaf(a, b, sums[k][e]);
  }

  DEVICE void end_slot(int k, Slot slot) {
    if constexpr (!kInRegisters) thread.template write<f32>(i, row(), slot, 1, sums[k]);
  }

  DEVICE void finish() {
    EACH(k, kInRegisters ? Thread::kSlots : 0) {
      if constexpr (Thread::kUnits > 1) across_units<Thread>(sums[k]);
      thread.template write<f32>(i, row(), thread.slot(0, k), threadIdx.x < Thread::kLanes,
                                 sums[k]);
    }
  }
};
