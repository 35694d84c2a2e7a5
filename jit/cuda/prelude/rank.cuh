// The k best of each row. A row is cut into runs of `span` columns. Turns or a Sieve finds the best
// of each run, in order, and merge joins runs until one is left.
//
// A key is as wide as an element, and larger for a better one. An item is a key above the inverted
// column. So all differ, the larger one wins, and none is 0.
//
// A run is read in vectors of 16 bytes, from its first such boundary on. The elements before the
// first vector and after the last are loose. If a row is not dense, its vectors are gathered.

template <class Number>
DEVICE Number smaller(Number a, Number b) {
  return a < b ? a : b;
}
template <class Number>
DEVICE Number larger(Number a, Number b) {
  return a > b ? a : b;
}

// from[index], without the local memory that an index at run time takes.
template <class Number, int kCount>
DEVICE Number pick(const Number (&from)[kCount], int index) {
  if constexpr (kCount == 1) {
    return from[0];
  } else {
    Number half[kCount / 2];
    EACH(i, kCount / 2) {
      const Number even = from[2 * i], odd = from[2 * i + 1];
      half[i] = index & 1 ? odd : even;
    }
    return pick(half, index >> 1);
  }
}

// Most quotients are 0, and need no division.
DEVICE i64 take_position(i64& number, i64 extent) {
  const i64 outer = number < extent ? 0 : number / extent, position = number - outer * extent;
  number = outer;
  return position;
}

template <class Element, bool kLeastFirst, bool kFlushed, bool kValues, bool kIndices>
struct Ranking {
  using T = Element;
  static constexpr bool kLeast = kLeastFirst, kFlushes = kFlushed;
  static constexpr int kWidth = 16 / T::kBytes, kBits = 8 * T::kBytes;
  static constexpr unsigned kSign = 1U << kBits - 1, kAll = 2 * kSign - 1, kNan = kSign - 1;
  using Vector = Chunk<T, kWidth>;

  const RankArguments& call;
  i64 row;
  char *x, *values, *indices;
  // Of the open run.
  i64 run;
  unsigned start;
  int size, head, vectors;

  // One zero and one NaN for all. Bits above the element's are ignored.
  static DEVICE unsigned unify(unsigned bits) {
    const float value = T::widen(bits, 0);
    return value != value ? kNan : value == 0 ? 0 : bits & kAll;
  }
  static DEVICE unsigned key_of(unsigned bits) {
    bits = unify(bits);
    return bits ^ (bits & kSign ? kAll : kSign) ^ (kLeast ? kAll : 0);
  }
  static DEVICE unsigned bits_of(unsigned key) {
    if (kLeast) key ^= kAll;
    return key ^ (key & kSign ? kSign : kAll);
  }
  static DEVICE u64 item_of(unsigned key, unsigned column) { return (u64)key << 32 | ~column; }

  DEVICE i64 thread() const { return (i64)blockIdx.x * kRankThreads + threadIdx.x; }
  DEVICE int lane() const { return threadIdx.x & (1 << call.lane_bits) - 1; }
  // The items of a run, and the room for those of any.
  DEVICE i64 length(i64 of) const { return smaller(room(), call.cols - of * call.span); }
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

  DEVICE bool is_dense() const { return call.x.step == T::kBytes; }

  DEVICE void open_run(i64 unit) {
    run = move_to(unit);
    start = run * call.span;
    size = run < call.runs ? smaller(call.span, call.cols - start) : 0;
    const unsigned address = (u64)x + start * T::kBytes;
    head = is_dense() ? min(size, (int)(-address % 16 / T::kBytes)) : 0;
    vectors = (unsigned)(size - head) / kWidth;
  }

  // Places count from the start of the run.
  DEVICE int place_of_vector(int vector) const { return head + vector * kWidth; }
  DEVICE int loose() const { return size - vectors * kWidth; }
  DEVICE int place_of_loose(int i) const { return i < head ? i : i + vectors * kWidth; }

  // The vectors `first`, `first + step` and so on, as far as the run has them.
  DEVICE void load_vectors(int first, int step, Vector (&loaded)[kRankVectors]) const {
    if (is_dense()) {
      const char* from = x + (u64)(start + place_of_vector(first)) * T::kBytes;
      EACH(v, kRankVectors) {
        loaded[v].template load_whole<true>(first + v * step < vectors, from);
        from += 16U * step;
      }
      return;
    }
    EACH(v, kRankVectors) {
      const int vector = first + v * step;
      const char* from = x + (start + vector * kWidth) * call.x.step;
      EACH(e, kWidth) {
        loaded[v].template load_element<true>(e, vector < vectors, from);
        from += call.x.step;
      }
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
      unsigned bits = bits_of(item >> 32);
      if (bits == 0 || bits == kNan) bits = load(column, true);
      store_if<T::kBytes>(true, values + rank * call.values.step, &bits);
    }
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
    const i64 place = take_position(unit, room());
    run = take_position(unit, call.runs);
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
