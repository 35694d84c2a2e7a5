// For long runs, or a large k. A block has a run, and keeps the items that reach a floor. It reads
// a tile at a time, with kRankVectors for each thread, and compares the elements with the floor as
// floats. Only those that pass become items. The floor rises whenever many pass or the room is used
// up. Tiles come in bit-reversed order, so that few tiles of a sorted row beat those before.
//
// The capacity is at least 4k, unless the whole run fits.

extern __shared__ u64 kept[];

template <class Program>
struct Sieve {
  using T = typename Program::T;
  using Tile = typename Program::Vector[kRankVectors];
  static constexpr int kWidth = Program::kWidth;
  static constexpr bool kLeast = Program::kLeast;

  Program ranking;
  int* end;  // Of what is kept.
  int needed;
  u64 floor = 0;

  // Bitonic, with the larger item always first, so that those past `count` need not exist.
  static DEVICE void sort(int count) {
#pragma unroll 1
    for (int size = 2; size < 2 * count; size *= 2) {
#pragma unroll 1
      for (int distance = size / 2; distance > 0; distance /= 2) {
#pragma unroll 1
        for (int pair = threadIdx.x;; pair += blockDim.x) {
          const int low = 2 * pair - (pair & distance - 1);
          const int high = low ^ (2 * distance == size ? size - 1 : distance);
          if (low >= count) break;
          if (high >= count) continue;
          const u64 a = kept[low], b = kept[high];
          if (a < b) kept[low] = b, kept[high] = a;
        }
        __syncthreads();
      }
    }
  }

  // To what enough of the threads reach. It is found a bit at a time, in at most the first 24.
  DEVICE void raise_floor(unsigned own_key) {
    unsigned key = 0;
#pragma unroll 8
    for (int i = 0; i < smaller(Program::kBits, 24); ++i) {
      const unsigned higher = key | Program::kSign >> i;
      if (__syncthreads_count(own_key >= higher) >= needed) key = higher;
    }
    floor = larger(floor, (u64)key << 32);
  }

  // Raises the floor by what is kept, and drops what lies below it. Gives how many are left.
  DEVICE int prune(int count) {
    if (needed > blockDim.x) return count;
    u64 own = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) own = larger(own, kept[i]);
    raise_floor(own >> 32);
    if (threadIdx.x == 0) *end = 0;
#pragma unroll 1
    for (int first = 0; first < count; first += blockDim.x) {
      const int i = first + threadIdx.x;
      const u64 item = i < count ? kept[i] : 0;
      __syncthreads();
      if (i < count && item >= floor) kept[atomicAdd(end, 1)] = item;
    }
    __syncthreads();
    return *end;
  }

  // Pruning is cheap, but cannot part equal keys.
  DEVICE void make_room() {
    int count = prune(ranking.call.capacity);
    if (count > ranking.call.capacity / 2) {
      sort(count);
      floor = kept[needed - 1];
      count = needed;
    }
    __syncthreads();
    if (threadIdx.x == 0) *end = count;
    __syncthreads();
  }

  DEVICE int vector_of(int first, int v) const { return first + v * blockDim.x + threadIdx.x; }
  DEVICE unsigned column_of(int vector) const {
    return ranking.start + ranking.place_of_vector(vector);
  }

  // A bit for each element that the run has.
  DEVICE unsigned present(int first) const {
    unsigned bits = 0;
    EACH(v, kRankVectors) {
      if (vector_of(first, v) < ranking.vectors) bits |= ((1U << kWidth) - 1) << v * kWidth;
    }
    return bits;
  }

  // A bit for each element that may reach the floor. A NaN on either side passes.
  DEVICE unsigned passing(const Tile& tile, int first) const {
    const bool ties_lose = ~(unsigned)floor < column_of(vector_of(first, 0));
    const float bound = T::widen(Program::bits_of((floor >> 32) + ties_lose), 0);
    unsigned bits = 0;
    EACH(v, kRankVectors) EACH(e, kWidth) {
      if (!(kLeast ? tile[v][e] > bound : tile[v][e] < bound)) bits |= 1U << v * kWidth + e;
    }
    return bits;
  }

  // A key that some element reaches, or that of the worst value.
  DEVICE unsigned best_key(const Tile& tile, int first) const {
    float best = kLeast ? not_a_number() : -infinity();
    EACH(v, kRankVectors) {
      if (vector_of(first, v) >= ranking.vectors) break;
      EACH(e, kWidth) best = kLeast ? fminf(best, tile[v][e]) : fmaxf(best, tile[v][e]);
    }
    return Program::key_of(T::round(best, 0));
  }

  // Gives the hits that there was no room for.
  DEVICE unsigned collect(const Tile& tile, int first, unsigned hits) {
    constexpr int kPerWord = kWidth / 4;
    unsigned words[4 * kRankVectors];
    EACH(v, kRankVectors) EACH(w, 4) words[4 * v + w] = tile[v].words[w];
#pragma unroll 1
    for (; hits != 0; hits &= hits - 1) {
      const unsigned e = __ffs(hits) - 1;
      const unsigned key = Program::key_of(pick(words, e / kPerWord) >> e % kPerWord * 16);
      const u64 item = Program::item_of(key, column_of(vector_of(first, e / kWidth)) + e % kWidth);
      if (item < floor) continue;
      const int place = atomicAdd(end, 1);
      if (place >= ranking.call.capacity) break;
      kept[place] = item;
    }
    return hits;
  }

  DEVICE void sift(const Tile& tile, int first) {
    unsigned hits = present(first);
    if (floor != 0) hits &= passing(tile, first);
    const int with_hits = __syncthreads_count(hits != 0);
    if (with_hits == 0) return;
    if (with_hits >= (floor == 0 ? needed : max(needed, min(2 * needed + 16, (int)blockDim.x)))) {
      raise_floor(best_key(tile, first));
      hits &= passing(tile, first);
    }
#pragma unroll 1
    for (;;) {
      hits = collect(tile, first, hits);
      if (__syncthreads_count(hits != 0) == 0) return;
      make_room();
    }
  }

  DEVICE void put_best(int count) {
    if (count > min(2 * needed + 32, (int)blockDim.x)) count = prune(count);
    const bool sorts = count > blockDim.x;
    if (sorts) sort(count);
#pragma unroll 1
    for (int i = threadIdx.x; i < (sorts ? needed : count); i += blockDim.x) {
      const u64 item = kept[i];
      int rank = sorts ? i : 0;
#pragma unroll 4
      for (int other = 0; other < (sorts ? 0 : count); ++other) rank += kept[other] > item;
      if (rank < needed) ranking.put(ranking.run * ranking.room(), rank, item);
    }
  }

  DEVICE void run() {
    __shared__ int shared_end;
    end = &shared_end;
    ranking.open_run(blockIdx.x);
    needed = ranking.length(ranking.run);
    if (threadIdx.x == 0) *end = ranking.loose();
    const bool has_loose = threadIdx.x < ranking.loose();
    const unsigned loose_column = ranking.start + ranking.place_of_loose(threadIdx.x);
    const unsigned loose = ranking.load(loose_column, has_loose);
    const int tile_bits = 31 - __clz(kRankVectors * blockDim.x);
    const int turn_bits = 32 - __clz(max(ranking.vectors - 1, 0) >> tile_bits);
#pragma unroll 1
    for (int turn = 0; turn < 1 << turn_bits; ++turn) {
      const int first = (int)((u64)__brev(turn) << turn_bits >> 32) << tile_bits;
      if (turn > 0 && first >= ranking.vectors) continue;
      Tile tile;
      ranking.load_vectors(vector_of(first, 0), blockDim.x, tile);
      // Only now, so that the tile's loads do not wait for this one.
      if (turn == 0 && has_loose)
        kept[threadIdx.x] = Program::item_of(Program::key_of(loose), loose_column);
      sift(tile, first);
    }
    put_best(*end);
  }
};
