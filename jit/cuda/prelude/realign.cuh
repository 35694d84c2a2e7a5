// Moves a run with 16-byte accesses, wherever its row starts. Each lane accesses the aligned memory
// that begins `shift` elements before its chunk: its tile. Shuffles then pass what is over to the
// lane beside it, so a column has the same lane as in an aligned row, and a sum the same bits.
// So a chunk's first elements are in its own tile, and the rest in the next. Those in no whole tile
// are moved one at a time.

template <class Thread, class T>
struct Realigner {
  using Batch = typename Thread::Batch;
  using Words = Chunk<T, Thread::kWidth>;
  static constexpr int kWidth = Thread::kWidth, kSlots = Thread::kSlots, kLanes = Thread::kRunLanes;
  static constexpr int kStep = Thread::kSlotColumns;
  static constexpr int kWords = Words::kWords, kOver = Words::kPartBytes / 4;

  const Thread& thread;
  Batch batch;
  char* first;  // This lane's first chunk.
  int bytes, shift;
  int left;  // Columns from there to the end of the row, or none if there is no row.

  DEVICE Realigner(const Thread& thread, int i, Batch batch) : thread(thread), batch(batch) {
    first = thread.template address<T>(i, thread.at[i], thread.slot(batch, 0));
    bytes = (unsigned)(u64)thread.at[i] % Words::kPartBytes;
    asm volatile("" : "+r"(bytes));  // Or all that follows from it would be held round a loop.
    shift = (unsigned)bytes / T::kBytes;
    left = thread.rows > 0 ? thread.columns_left(batch) : -kWidth;
  }

  DEVICE char* chunk_at(int k) const { return first + k * kStep * T::kBytes; }
  // Where the tile after chunk k ends, if the chunk reaches into that.
  DEVICE int end_of(int k) const { return k * kStep + (shift > 0 ? 2 * kWidth - shift : kWidth); }

  // Whether this lane's first tile starts too early, and the columns that its tiles may cover.
  DEVICE bool opens(bool confined) const {
    return thread.run_lane == 0 && shift > 0 &&
           (confined || (!batch.plain && batch.start + thread.run_start == 0));
  }
  DEVICE int room(bool confined) const {
    return confined ? min(left, Thread::kRunColumns - thread.run_lane * kWidth) : left;
  }
  DEVICE bool is_whole(int k, bool confined) const {
    return (batch.plain || k * kStep + kWidth - shift <= left) && (k > 0 || !opens(confined));
  }

  // Registers cannot be indexed, so each whole number of words has a branch.
  template <int kOffset = 0, class Move>
  DEVICE void by_words(Move move) const {
    if (kOffset + 1 == kOver || bytes < 4 * (kOffset + 1)) return move(kOffset);
    if constexpr (kOffset + 1 < kOver) by_words<kOffset + 1>(move);
  }

  // These two load a run. In between, `tiles` has the lane's tiles, and `beyond` the start of one
  // more. `confined`: other warps may be storing beside the run, so no tile may reach beyond it.
  DEVICE void fetch(bool confined, Words (&tiles)[kSlots], Words& beyond) const {
    int last = room(confined) - kWidth;  // The latest start of a tile.
    if (Thread::kLimited && !batch.plain) {
      const auto to_limit = thread.limit - thread.column(thread.slot(batch, 0));
      if (to_limit <= last) last = to_limit < -kWidth ? -kWidth : (int)to_limit - 1;
    }
    last += shift;
    EACH(k, kSlots) {
      const bool is_wanted = (batch.plain || k * kStep <= last) && (k > 0 || !opens(confined));
      tiles[k].template load_whole<false>(is_wanted, chunk_at(k) - bytes);
    }
    const bool reaches = batch.plain ? !confined : kSlots * kStep <= last;
    load_if<4 * kOver, false>(thread.run_lane == 0 && shift > 0 && reaches,
                              chunk_at(kSlots) - bytes, beyond.words);
  }

  DEVICE void land(bool confined, Words (&chunks)[kSlots], const Words& beyond) const {
    Words tiles[kSlots];
    unsigned over[kSlots][kOver];
    EACH(k, kSlots) tiles[k] = chunks[k];
    EACH(k, kSlots) EACH(w, kOver) {
      const Words& later = k + 1 < kSlots ? tiles[k + 1] : beyond;
      const unsigned word = thread.run_lane == 0 ? later.words[w] : tiles[k].words[w];
      over[k][w] = __shfl_sync(~0U, word, thread.run_lane + 1, kLanes);
    }
    by_words([&](int offset) {
      EACH(k, kSlots) EACH(w, kWords) {
        const auto word = [&](int n) {
          return n < kWords ? tiles[k].words[n] : over[k][n - kWords];
        };
        chunks[k].words[w] = funnel<true>(word(w + offset), word(w + offset + 1));
      }
    });

    if (batch.plain ? !confined : !opens(confined) && end_of(kSlots - 1) <= room(confined)) return;
    EACH(k, kSlots) {
      const int from = is_whole(k, confined) ? kWidth - shift : 0;
      const int to = min(left - k * kStep, end_of(k) <= room(confined) ? kWidth - shift : kWidth);
      if (from < to && thread.is_read(thread.slot(batch, k)))
        chunks[k].template load_between<false>(from, to, chunk_at(k));
    }
  }

  DEVICE void store(const Words (&chunks)[kSlots]) const {
    const bool closes = thread.run_lane == kLanes - 1;
    unsigned over[kSlots][kOver];
    Words tiles[kSlots];
    __syncwarp();  // In place, a lane replaces what its neighbour has read.
    EACH(k, kSlots) EACH(w, kOver) {
      const int n = kWords - kOver + w;
      const unsigned word = k > 0 && closes ? chunks[k - 1].words[n] : chunks[k].words[n];
      over[k][w] = __shfl_sync(~0U, word, thread.run_lane + kLanes - 1, kLanes);
    }
    by_words([&](int offset) {
      EACH(k, kSlots) EACH(w, kWords) {
        const auto word = [&](int n) { return n < 0 ? over[k][n + kOver] : chunks[k].words[n]; };
        tiles[k].words[w] = funnel<false>(word(w - offset - 1), word(w - offset));
      }
    });
    EACH(k, kSlots) tiles[k].store_whole(is_whole(k, true), chunk_at(k) - bytes);

    const auto store_ends = [&](int k) {
      const int from = is_whole(k, true) ? kWidth - shift : 0;
      const int to = min(left - k * kStep, end_of(k) <= room(true) ? kWidth - shift : kWidth);
      if (from < to) chunks[k].store_between(from, to, chunk_at(k));
    };
    if (!batch.plain && end_of(kSlots - 1) > left) {
      EACH(k, kSlots) store_ends(k);
    } else if (opens(true) || (closes && shift > 0)) {
      // One lane at each end of the run: they share the instructions.
      EACH(turn, kLanes == 1 ? 2 : 1) {
        const bool head = kLanes == 1 ? turn == 0 : opens(true);
        Words chunk;
        EACH(w, kWords) chunk.words[w] = head ? chunks[0].words[w] : chunks[kSlots - 1].words[w];
        chunk.store_between(head ? 0 : kWidth - shift, head ? kWidth - shift : kWidth,
                            head ? chunk_at(0) : chunk_at(kSlots - 1));
      }
    }
  }

  // A word from two neighbours, moved by the bytes that are less than a word. `volatile` keeps it
  // in its branch.
  template <bool kDown>
  DEVICE unsigned funnel(unsigned low, unsigned high) const {
    const int bits = T::kBytes < 4 ? 8 * bytes : 0;
    unsigned word;
    if constexpr (kDown) {
      asm volatile("shf.r.wrap.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(low), "r"(high), "r"(bits));
    } else {
      asm volatile("shf.l.wrap.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(low), "r"(high), "r"(bits));
    }
    return word;
  }
};
