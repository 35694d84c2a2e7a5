// Reductions along a row. Their order follows from the Tiling and the row's length alone: the
// elements of a chunk, the chunks of a batch, the batches of a piece, the lanes of a warp pairwise,
// the pieces, and the warps pairwise.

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

// A long chain. `lost` keeps what rounding takes from a sum: exactly, unless a term is larger than
// the sum so far, and then to within that term's last bit.
struct Chain {
  float rounded, lost;

  DEVICE void start(bool is_max) { rounded = identity(is_max), lost = -0.0f; }
  DEVICE void add(bool is_max, float term) {
    const float next = combined(is_max, rounded, term);
    lost += term - (next - rounded);
    rounded = next;
  }
  // A sum that is infinite has lost an infinity or a NaN, and must not get it back.
  DEVICE float value(bool is_max) const {
    return is_max || !(fabsf(lost) < infinity()) || lost == 0 ? rounded : rounded + lost;
  }
};

// exp(x - top) for an x of -inf is 0 even if the top is -inf.
DEVICE float as_base(float top) { return fmaxf(top, -0x1.fffffep127f); }

// A chain of terms exp(x - base), whose base follows the largest x so far. It moves only when that
// is 1 above it. Then the sum shrinks, so the errors of many moves do not add up.
struct ScaledChain : Chain {
  float base;

  DEVICE void start(bool is_max) { Chain::start(is_max), base = as_base(-infinity()); }
  DEVICE void raise(float top) {
    if (!(top - base > 1)) return;
    const float scale = exp_nonpositive(base - top);
    rounded *= scale, lost *= scale, base = top;
  }
};

// Gives every lane of a row the reduction of all lanes' values. Bit i of `maxima` is for value i.
template <int kCount, class Thread>
DEVICE void across_lanes(unsigned maxima, float (*values)[Thread::kRows]) {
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
    if (threadIdx.x < kEntries) {
      float terms[kWarps];
      EACH(warp, kWarps) terms[warp] = of_warps[warp][threadIdx.x];
      results[threadIdx.x] = pairwise(maxima >> threadIdx.x / (kRows * kUnits) & 1, terms);
    }
    __syncthreads();
    EACH(i, kCount) EACH(r, kRows) values[i][r] = results[(i * kRows + r) * kUnits + own];
  }
}

// What a warp has of a streamed row: kValues reductions over the pieces so far. The lanes that have
// the same rows share them out, so each has few registers and little to add.
template <class Thread, int kValues, bool kScales>
struct Pieces {
  static constexpr int kSide = Thread::kSide, kSharers = 32 / kSide;
  static constexpr int kHeld = (kValues + kSharers - 1) / kSharers;
  static constexpr int kRecord = Thread::kThreads / 32 * kValues * kSide;
  ScaledChain held[kHeld];

  static DEVICE int sharer() { return threadIdx.x % 32 / kSide; }
  // Which value this lane has in held[j]. It may be beyond the last.
  static DEVICE int number(int j) { return j * kSharers + sharer(); }
  static DEVICE bool holds(int value) { return sharer() == value % kSharers; }
  static DEVICE int place_in_record(int j) {
    return (threadIdx.x / 32 * kValues + number(j)) * kSide + threadIdx.x % kSide;
  }

  // `piece` has a value, and the base that it is scaled by.
  DEVICE void add(int j, bool is_max, float2 piece) {
    if constexpr (kScales) {
      held[j].raise(piece.y);
      piece.x *= exp_nonpositive(piece.y - held[j].base);
    }
    held[j].add(is_max, piece.x);
  }
};

// The reductions of one sweep. Bit i of kMaxima says that number i is a maximum. Bit i of kTotals
// says that it is the sum of exp(x - top), where top is number i - 1. The others are plain sums.
template <class Thread, int kCount, u64 kMaxima, u64 kTotals>
struct Reductions {
  using Batch = typename Thread::Batch;
  using Slot = typename Thread::Slot;
  using Column = typename Thread::Column;
  static constexpr int kRows = Thread::kRows, kSlots = Thread::kSlots, kWidth = Thread::kWidth;
  static constexpr bool kByChunk = !Thread::kStrided;
  using Held = Pieces<Thread, kCount * kRows, kTotals != 0>;

  Thread& thread;
  float chunk[kCount], batch[kCount][kRows];
  float exponents[kCount][kSlots][kWidth];  // Of a total: they wait for the batch's maximum.
  ScaledChain chain[kCount][kRows];
  Held pieces;
  int batches_left;  // In this piece.

  DEVICE Reductions(Thread& thread) : thread(thread) {}

  static DEVICE bool is_max(int i) { return kMaxima >> i & 1; }
  static DEVICE bool is_total(int i) { return kTotals >> i & 1; }
  static DEVICE bool holds_max(int j) { return is_max(Held::number(j) / kRows % 64); }

  DEVICE void start() {
    EACH(j, Held::kHeld) pieces.held[j].start(holds_max(j));
    start_piece();
  }

  DEVICE float& running(int i, int e) { return kByChunk ? chunk[i] : batch[i][e]; }
  // A whole chunk that is beyond the row is left out by end_slot.
  static DEVICE bool counts(Slot slot, int e) {
    return (kByChunk && Thread::kWholeChunks) || slot.has(e);
  }
  DEVICE void add(int i, Slot slot, int e, float a) {
    if (counts(slot, e)) running(i, e) = combined(is_max(i), running(i, e), a);
  }
  DEVICE void add_product(int i, Slot slot, int e, float a, float b) {
    if (counts(slot, e)) running(i, e) = fmaf(a, b, running(i, e));
  }
  DEVICE void add_exponent(int i, int k, Slot slot, int e, float x) {
    exponents[i][k][e] = counts(slot, e) ? x : -infinity();
    add(i - 1, slot, e, x);
  }

  DEVICE void end_slot(Slot slot) {
    EACH(i, kByChunk ? kCount : 0) {
      if (slot.has(0) && !is_total(i)) batch[i][0] = combined(is_max(i), batch[i][0], chunk[i]);
      chunk[i] = identity(is_max(i));
    }
  }

  DEVICE void add_exponents(Batch of_row) {
    EACH(i, kCount) {
      if (is_total(i)) add_exponents(i, of_row);
    }
  }

  DEVICE void end_batch(Column start, typename Thread::Span span) {
    const bool ends_piece = --batches_left == 0 || start + Thread::kBatchColumns >= span.end;
    // A strided batch has few terms for each row, so two go into the chain together.
    if (Thread::kStrided && kTotals == 0 && !ends_piece && batches_left % 2 != 0) return;
    EACH(i, kCount) EACH(r, kRows) {
      chain[i][r].add(is_max(i), batch[i][r]);
      batch[i][r] = identity(is_max(i));
    }
    if (!ends_piece) return;
    EACH(i, kCount) EACH(r, kRows) batch[i][r] = chain[i][r].value(is_max(i));
    end_piece();
  }

  // A power of two of terms, scaled first and added pairwise: the mean of equal values is exact,
  // and none overflows.
  template <int kHeadSlots>
  DEVICE void head_mean(int i, const float (&terms)[kHeadSlots][kWidth]) {
    const int shift =
        31 - __clz((int)(thread.cols() < Thread::kHead ? thread.cols() : Thread::kHead));
    const float share = __int_as_float((127 - shift) << 23);
    EACH(r, kRows) {
      float scaled[kHeadSlots * Thread::kColumns];
      EACH(k, kHeadSlots) EACH(c, Thread::kColumns) {
        const bool within = thread.column(thread.slot({0}, k)) + c < 1 << shift;
        scaled[k * Thread::kColumns + c] = within ? terms[k][r + c] * share : -0.0f;
      }
      batch[i][r] = pairwise(false, scaled);
    }
  }

  // `batch` has each lane's values for the piece.
  DEVICE void end_piece() {
    float2 own[Held::kHeld];
    EACH(j, Held::kHeld) own[j] = {0, as_base(-infinity())};
    EACH(i, kCount) EACH(r, kRows) {
      const int n = i * kRows + r;
      float base = as_base(-infinity());
      if (is_total(i)) base = rescale(i, r);
      batch[i][r] = across_warp<Thread::kSide, 32>(is_max(i), batch[i][r]);
      if (Held::holds(n)) own[n / Held::kSharers] = {batch[i][r], base};
    }
    EACH(j, Held::kHeld) pieces.add(j, holds_max(j), own[j]);
    start_piece();
  }

  // Of a streamed row. Where passes are launched apart, each block leaves a record of its pieces in
  // the workspace, and later launches add those up as one block would have. `in_pieces`: there is
  // not always just one. Gives whether the launch goes on.
  DEVICE bool gather(int pass, bool in_pieces) {
    const SweepCall& call = thread.call;
    if (call.records != nullptr) {
      const int count = in_pieces ? call.recorded : 1;
      EACH(j, Held::kHeld) {
        if (Held::number(j) >= kCount * kRows) continue;
        float2* const first = thread.records + Held::place_in_record(j);
        if (pass < call.first_pass) {
          pieces.held[j].start(holds_max(j));
#pragma unroll 4
          for (int n = 0; n < count; ++n) pieces.add(j, holds_max(j), first[n * Held::kRecord]);
        } else if (thread.block < count) {
          first[thread.block * Held::kRecord] = {pieces.held[j].value(holds_max(j)),
                                                 pieces.held[j].base};
        }
      }
      thread.records += count * Held::kRecord;
      if (pass == call.last_pass) return false;
    }
    EACH(i, kCount) EACH(r, kRows) {
      const int n = i * kRows + r;
      const ScaledChain& held = pieces.held[n / Held::kSharers];
      batch[i][r] = Held::holds(n) ? held.value(is_max(i)) : identity(is_max(i));
      chain[i][r].base = Held::holds(n) ? held.base : as_base(-infinity());
    }
    return true;
  }

  DEVICE void finish() {
    EACH(i, kTotals != 0 ? kCount : 0) {
      if (!is_total(i)) continue;
      across_lanes<1, Thread>(1, batch + i - 1);
      EACH(r, kRows) rescale(i, r);
    }
    // A few at a time, which bounds shared memory.
    constexpr int kAtOnce = Thread::kAtOnce, kRest = kCount % kAtOnce;
    if constexpr (kCount >= kAtOnce) {
      EACH(n, kCount / kAtOnce) {
        across_lanes<kAtOnce, Thread>(kMaxima >> n * kAtOnce, batch + n * kAtOnce);
      }
    }
    if constexpr (kRest > 0) {
      across_lanes<kRest, Thread>(kMaxima >> (kCount - kRest), batch + kCount - kRest);
    }
  }

  DEVICE float result(int i, int r) const { return batch[i][r]; }

  DEVICE void start_piece() {
    batches_left = thread.call.piece_batches;
    EACH(i, kCount) EACH(r, kRows) {
      chunk[i] = batch[i][r] = identity(is_max(i));
      chain[i][r].start(is_max(i));
    }
  }

  DEVICE void add_exponents(int i, Batch of_row) {
    EACH(r, kRows) chain[i][r].raise(batch[i - 1][r]);
    EACH(k, kSlots) {
      float sum = identity(false);
      EACH(e, kWidth) {
        const float term = exp_nonpositive(exponents[i][k][e] - chain[i][kByChunk ? 0 : e].base);
        (kByChunk ? sum : batch[i][e]) += term;
      }
      if (kByChunk && thread.slot(of_row, k).has(0)) batch[i][0] += sum;
    }
  }

  // Moves a total from its base to its maximum, which is now over more lanes, and gives that.
  DEVICE float rescale(int i, int r) {
    const float top = as_base(batch[i - 1][r]);
    batch[i][r] *= exp_nonpositive(chain[i][r].base - top);
    return top;
  }
};
