// The k best of each row. A row is cut into runs of `span` columns. take_turns or sift finds the
// best of each run, in order, and merge joins runs until one is left.
//
// An item is a key that is larger for a better element, above the inverted column. So all differ,
// the larger one wins, and none is 0.

constexpr int kThreads = kRankThreads, kTile = kSiftTile, kPerThread = kTile / kThreads;

template <class Number>
DEVICE Number smaller(Number a, Number b) {
  return a < b ? a : b;
}
DEVICE u64 larger(u64 a, u64 b) { return a > b ? a : b; }

// Most quotients are 0, and need no division.
DEVICE i64 take_position(i64& number, i64 extent) {
  const i64 outer = number < extent ? 0 : number / extent, position = number - outer * extent;
  number = outer;
  return position;
}

template <class T, bool kLeast, bool kValues, bool kIndices>
struct Ranking {
  const RankArguments& call;
  i64 row;
  char *x, *values, *indices;

  DEVICE i64 thread() const { return (i64)blockIdx.x * kThreads + threadIdx.x; }
  DEVICE int lane() const { return threadIdx.x & (1 << call.lane_bits) - 1; }
  // The items of a run, and the room for those of any.
  DEVICE i64 length(i64 run) const { return smaller(room(), call.cols - run * call.span); }
  DEVICE i64 room() const { return smaller(call.k, call.span); }

  // Rows come first, as they may lie side by side. Gives the run.
  DEVICE i64 move_to(i64 unit) {
    i64 rest = row = take_position(unit, call.rows);
    x = call.x.data, values = call.values.data, indices = call.indices.data;
#pragma unroll 1
    for (int axis = 0; axis < call.rank; ++axis) {
      const i64 position = take_position(rest, call.extents[axis]);
      x += position * call.x.strides[axis];
      values += position * call.values.strides[axis];
      indices += position * call.indices.strides[axis];
    }
    return unit;
  }

  DEVICE unsigned load(unsigned column, bool enabled) const {
    unsigned bits = 0;
    load_if<T::kBytes, true>(enabled, x + column * call.x.step, &bits);
    return bits;
  }

  // Of the columns `first`, `first + step` and so on, of which those from `left` on give 0.
  template <int kCount>
  DEVICE void load_items(unsigned first, int step, int left, u64 (&items)[kCount]) const {
    unsigned bits[kCount];
    EACH(e, kCount) bits[e] = load(first + e * step, e * step < left);
    EACH(e, kCount) {
      const float value = T::widen(bits[e], 0);
      const unsigned word = __float_as_uint(value + 0.0F);  // -0 becomes +0.
      const unsigned key = value != value ? 0xfffffffe : word ^ ((int)word >> 31 | 0x80000000);
      items[e] = e * step < left ? (u64)(kLeast ? ~key : key) << 32 | ~(first + e * step) : 0;
    }
  }

  DEVICE void put(i64 run_start, i64 rank, u64 item) const {
    const unsigned column = ~(unsigned)item;
    if (call.to != nullptr) {
      call.to[row * call.pitch + run_start + rank] = item;
      return;
    }
    if constexpr (kIndices) {
      const unsigned words[] = {column, 0};
      store_if<8>(true, indices + rank * call.indices.step, words);
    }
    if constexpr (kValues) {
      const unsigned bits = load(column, true);
      store_if<T::kBytes>(true, values + rank * call.values.step, &bits);
    }
  }

  // For a short row or a small k. Part of a warp has a run. Each lane holds its best two items, and
  // reads its columns again when both have been taken.
  DEVICE void take_turns() {
    const i64 run = move_to(thread() >> call.lane_bits), start = run * call.span;
    const int lanes = 1 << call.lane_bits, turns = room();
    const int size = run < call.runs ? smaller(call.span, call.cols - start) : 0;
    u64 best = 0, next = 0, taken = ~0ULL;
    int held = 0;
#pragma unroll 1
    for (int rank = 0; rank < turns; ++rank) {
      if (held == 0) {
#pragma unroll 1
        for (int i = lane(); i < size; i += 4 * lanes) {
          u64 items[4];
          load_items(start + i, lanes, size - i, items);
          EACH(e, 4) {
            const u64 item = items[e] < taken ? items[e] : 0;
            next = larger(next, smaller(best, item));
            best = larger(best, item);
          }
        }
        held = 2;
      }
      taken = best;
#pragma unroll 1
      for (int distance = 1; distance < lanes; distance *= 2)
        taken = larger(taken, __shfl_xor_sync(~0U, taken, distance));
      if (taken != best || taken == 0) continue;
      put(run * turns, rank, taken);
      best = next, next = 0, --held;
    }
  }

  // Bitonic, with the larger item always first, so that those past `count` need not exist.
  static DEVICE void sort(u64* items, int count) {
#pragma unroll 1
    for (int size = 2; size < 2 * count; size *= 2) {
#pragma unroll 1
      for (int distance = size / 2; distance > 0; distance /= 2) {
#pragma unroll 1
        for (int pair = threadIdx.x;; pair += kThreads) {
          const int low = 2 * pair - (pair & distance - 1);
          const int high = low ^ (2 * distance == size ? size - 1 : distance);
          if (low >= count) break;
          if (high >= count) continue;
          const u64 a = items[low], b = items[high];
          if (a < b) items[low] = b, items[high] = a;
        }
        __syncthreads();
      }
    }
  }

  // An item that k of the threads' reach: in each warp a share of them does.
  DEVICE u64 reached_by_k(u64 own) const {
    constexpr int kWarps = kThreads / 32;
    __shared__ u64 of_warps[kWarps];
    int above = 0;
#pragma unroll 4
    for (int other = 0; other < 32; ++other) above += __shfl_sync(~0U, own, other) > own;
    const unsigned found = __ballot_sync(~0U, above == (call.k - 1) / kWarps);
    own = __shfl_sync(~0U, own, __ffs(found) - 1);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = found != 0 ? own : 0;
    __syncthreads();
    u64 floor = ~0ULL;
    EACH(warp, kWarps) floor = smaller(floor, of_warps[warp]);
    return floor;
  }

  // A block has a run, and keeps the items that reach a floor, which rises as it sorts them. It
  // takes the tiles in bit-reversed order, so that few tiles of a sorted row beat those before.
  // k is at most a tile, unless the run is at most two.
  DEVICE void sift() {
    __shared__ u64 kept[2 * kTile];
    __shared__ int end;
    const i64 run = move_to(blockIdx.x), start = run * call.span;
    const int size = smaller(call.span, call.cols - start), needed = length(run);
    const int tiles = (size - 1) / kTile + 1, tile_bits = 32 - __clz(tiles - 1);
    const int crowded = needed > kTile / 4 ? kTile : max(4 * needed, kThreads);
    if (threadIdx.x == 0) end = 0;
    u64 floor = 1;
    int count = 0;
#pragma unroll 1
    for (int turn = 0; turn < 1 << tile_bits; ++turn) {
      const int first = (int)((u64)__brev(turn) << tile_bits >> 32) * kTile;
      if (first >= size) continue;
      u64 items[kPerThread], best = 0;
      load_items(start + first + threadIdx.x, kThreads, size - first - threadIdx.x, items);
      EACH(e, kPerThread) best = larger(best, items[e]);
      const int with_hits = __syncthreads_count(best >= floor);
      if (with_hits == 0) continue;
      if (count > crowded) {
        sort(kept, count);
        floor = kept[needed - 1];
        if (threadIdx.x == 0) end = needed;
        __syncthreads();
      }
      if (with_hits > call.k + 16) floor = larger(floor, reached_by_k(best));
      int hits = 0;
      EACH(e, kPerThread) hits += items[e] >= floor;
      int place = hits > 0 ? atomicAdd(&end, hits) : 0;
      EACH(e, kPerThread) {
        if (items[e] >= floor) kept[place++] = items[e];
      }
      __syncthreads();
      count = end;
    }
    sort(kept, count);
#pragma unroll 1
    for (int rank = threadIdx.x; rank < needed; rank += kThreads)
      put(run * room(), rank, kept[rank]);
  }

  // The reverse of selecting, for f32. A lane clears its columns and adds to no others, so it waits
  // for nothing.
  DEVICE void spread() {
    if (move_to(thread() >> call.lane_bits) != 0) return;
    const int lanes = 1 << call.lane_bits;
#pragma unroll 1
    for (i64 column = lane(); column < call.cols; column += lanes)
      *(float*)(x + column * call.x.step) = 0;
#pragma unroll 1
    for (i64 rank = 0; rank < call.k; ++rank) {
      const i64 column = *(const i64*)(indices + rank * call.indices.step);
      if (column < 0 || column >= call.cols || (column & lanes - 1) != lane()) continue;
      *(float*)(x + column * call.x.step) += *(const float*)(values + rank * call.values.step);
    }
  }

  // Joins as many runs as an item has lanes. Each lane counts the larger items of one of them.
  DEVICE void merge() {
    i64 unit = thread() >> call.lane_bits;
    const i64 place = take_position(unit, room()), run = take_position(unit, call.runs);
    const bool exists = move_to(unit) == 0 && place < length(run);
    const i64 joined = run >> call.lane_bits, other = (joined << call.lane_bits) + lane();
    const u64* const items = call.from + row * call.pitch;
    const u64 item = exists ? items[run * room() + place] : 0;
    unsigned rank = other == run ? place : 0;
    unsigned end = exists && other != run && other < call.runs ? length(other) : 0;
    while (rank < end) {
      const unsigned middle = rank + (end - rank) / 2;
      if (items[other * room() + middle] > item) {
        rank = middle + 1;
      } else {
        end = middle;
      }
    }
#pragma unroll 1
    for (int distance = 1; distance < 1 << call.lane_bits; distance *= 2)
      rank += __shfl_xor_sync(~0U, rank, distance);
    if (exists && lane() == 0 && rank < call.k)
      put(joined * smaller(call.k, call.span << call.lane_bits), rank, item);
  }
};
