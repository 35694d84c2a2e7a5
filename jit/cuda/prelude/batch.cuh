// A thread's chunks of one batch, on their way from and to the tensors with a value for each
// element.

extern __shared__ __align__(16) char shared_chunks[];

// Room in shared memory for the chunks of a stretch of columns. A thread reads back only what it
// put there itself, so there is no barrier. The 16-byte parts of a chunk lie apart, which keeps a
// warp's accesses in different banks.
template <class Thread, class T>
struct Shelf {
  using Words = Chunk<T, Thread::kWidth>;
  static constexpr int kPartBytes = Words::kPartBytes;
  struct alignas(kPartBytes) Part {
    unsigned words[kPartBytes / 4];
  };

  int offset, chunks;

  // The place of a chunk, by the column of the thread's first in that batch.
  static DEVICE int place(int column, int k) {
    if constexpr (Thread::kStrided)
      return (column + k * Thread::kLanes) * Thread::kSide + threadIdx.x % Thread::kSide;
    return (unsigned)column / Thread::kWidth + k * Thread::kRunLanes;
  }
  DEVICE Part& part_at(int place, int number) const {
    return reinterpret_cast<Part*>(shared_chunks + offset)[number * chunks + place];
  }
  DEVICE void put(int place, const Words& chunk) const {
    EACH(n, 4 * Words::kWords / kPartBytes) {
      Part part;
      EACH(w, kPartBytes / 4) part.words[w] = chunk.words[4 * n + w];
      part_at(place, n) = part;
    }
  }
  DEVICE Words get(int place) const {
    Words chunk;
    EACH(n, 4 * Words::kWords / kPartBytes) {
      const Part part = part_at(place, n);
      EACH(w, kPartBytes / 4) chunk.words[4 * n + w] = part.words[w];
    }
    return chunk;
  }
};

// The first call.stash_columns of a streamed row wait in shared memory for later sweeps.
enum Stash { kNoStash, kFillsStash, kReadsStash };

// Operand `i`. In the stash, the inputs before it take kStashOffset bytes for each chunk.
template <class Thread, class T, Stash kStash = kNoStash, int kStashOffset = 0>
struct Input {
  using Batch = typename Thread::Batch;
  using Slot = typename Thread::Slot;
  using Column = typename Thread::Column;
  static constexpr int kSlots = Thread::kSlots;

  const Thread& thread;
  int i;
  Chunk<T, Thread::kWidth> chunks[kSlots];
  // For the Realigner.
  Chunk<T, Thread::kWidth> beyond;
  bool confined;

  DEVICE const auto& operator[](int k) const { return chunks[k]; }

  // Every input is fetched before any lands, so that all their loads are in flight together.
  // `beside_stores`: no barrier lies between these loads and the stores of other warps.
  DEVICE void fetch(Batch batch, bool beside_stores) {
    confined = beside_stores && thread.call.in_place != 0;
    if (kStash == kReadsStash && is_stashed(batch.start))
      return each_stashed(batch, [&](int k, int place) { chunks[k] = shelf().get(place); });
    if constexpr (Thread::kRealigns) {
      Realigner<Thread, T>(thread, i, batch).fetch(confined, chunks, beyond);
    } else {
      EACH(k, kSlots) read(thread.slot(batch, k), k, true);
    }
  }

  DEVICE void land(Batch batch) {
    if (kStash == kReadsStash && is_stashed(batch.start)) return;
    if constexpr (Thread::kRealigns)
      Realigner<Thread, T>(thread, i, batch).land(confined, chunks, beyond);
    if (kStash == kFillsStash && is_stashed(batch.start))
      each_stashed(batch, [&](int k, int place) { shelf().put(place, chunks[k]); });
  }

  DEVICE void load_head(int pass) {
    EACH(k, Thread::kHeadSlots) {
      const auto slot = thread.slot({0}, k);
      read(slot, k, thread.makes(pass) && thread.column(slot) < Thread::kHead);
    }
  }

  // These start a batch on its way to the L2 cache, at no cost in registers: the one after this, or
  // one of the row that will take this one's place on the multiprocessor.
  DEVICE void prefetch_after(Column start, typename Thread::Span span) const {
    const Column next = start + Thread::kBatchColumns;
    if (next + Thread::kRunColumns <= span.end && (kStash != kReadsStash || !is_stashed(next)))
      prefetch(thread.at[i], {next, true}, thread.rows > 0);
  }
  DEVICE void prefetch_next_row(Column start) const {
    using Unit = typename Thread::Unit;
    if constexpr (!Thread::kStrided) {
      prefetch(thread.at[i] + (Unit)thread.call.ahead * thread.row_stride(i, 0), {start},
               thread.unit < (Unit)thread.call.followed_units);
    }
  }

 private:
  DEVICE void read(Slot slot, int k, bool wanted) {
    chunks[k] = thread.template read<T, false>(i, thread.at[i], slot,
                                               wanted && thread.is_read(slot) ? thread.rows : 0);
  }

  // Memory comes in sectors of 32 bytes, so along the row a lane asks for two chunks at once.
  DEVICE void prefetch(char* row, Batch batch, bool has_row) const {
    constexpr int kAtOnce =
        !Thread::kStrided && kSlots % 2 == 0 && Thread::kWidth * T::kBytes <= 16 ? 2 : 1;
    const int spread = (kAtOnce - 1) * thread.run_lane * Thread::kWidth;
    EACH(n, Thread::kWholeChunks || Thread::kRealigns ? kSlots / kAtOnce : 0) {
      const char* const from =
          thread.template address<T>(i, row + spread * T::kBytes, thread.slot(batch, n * kAtOnce));
      const bool exists =
          has_row && thread.columns_left(batch) > n * kAtOnce * Thread::kSlotColumns + spread;
      asm volatile(ONLY_IF("%1", "prefetch.global.L2 [%0]")::"l"(from), "r"(+exists));
    }
  }

  DEVICE bool is_stashed(Column batch) const {
    return batch + thread.run_start < thread.call.stash_columns;
  }
  DEVICE Shelf<Thread, T> shelf() const {
    const SweepCall& call = thread.call;
    return {call.stash_offset + kStashOffset * call.stash_chunks, call.stash_chunks};
  }
  // The stash has room for whole runs.
  template <class Use>
  DEVICE void each_stashed(Batch batch, Use use) const {
    EACH(k, kSlots) {
      if (thread.is_read(thread.slot(batch, k)))
        use(k, shelf().place((int)batch.start + thread.own_start, k));
    }
  }
};

template <class Thread, class T>
struct Output {
  using Words = Chunk<T, Thread::kWidth>;

  const Thread& thread;
  int i;
  Words chunks[Thread::kSlots];  // Those that wait for the rest of their run.

  DEVICE void put(int k, typename Thread::Slot slot, const float (&values)[Thread::kWidth]) {
    chunks[k] = Words::rounded(values);
    if constexpr (!Thread::kRealigns) thread.write(i, thread.at[i], slot, thread.rows, chunks[k]);
  }

  DEVICE void end_batch(typename Thread::Batch batch) const {
    if constexpr (Thread::kRealigns) Realigner<Thread, T>(thread, i, batch).store(chunks);
  }
};
