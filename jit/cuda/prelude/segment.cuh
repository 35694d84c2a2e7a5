// A SegmentStage. A thread sums one chunk of columns over one chain of a group's members. A group
// of several chains is added up as a tree, of kFanIn at a node: each thread leaves its sum in
// memory, and the last to arrive at a node adds them all, in order. So no thread ever waits for
// another.
//
// The first chain of each group is found by its number. The others are found by cutting the list of
// all members into windows as long as a chain: at most one of them starts in each.

[[maybe_unused]] constexpr int kFanIn = 32;

template <class Program, bool kAligned>
struct SegmentStage {
  static constexpr int kWidth = Program::kWidth, kAtOnce = 4;
  const KeyedCall& call;
  const i64 cols = Program::kCols > 0 ? Program::kCols : call.cols;
  const i64 chunks = (cols + kWidth - 1) / kWidth;
  const int count = call.state->count, windows = chains_in(call.positions);
  const u64* const members = call.state->members;
  const u64* const terms = Program::kScaled ? call.state->scaled : members;
  // Of the work in hand.
  i64 chunk, key;
  int group, begin, end, chain;

  DEVICE int chains_in(int length) const {
    return (length + (1 << call.chain_bits) - 1) >> call.chain_bits;
  }
  DEVICE i64 row() const { return Program::kIndexed ? key : group; }
  DEVICE int start_of(int number) const { return begin + (number << call.chain_bits); }
  DEVICE i64 first_work() const { return (i64)blockIdx.x * kSegmentThreads + threadIdx.x; }
  DEVICE i64 step() const { return (i64)gridDim.x * kSegmentThreads; }
  DEVICE i64 total_work() const { return count == 0 ? 0 : ((i64)windows + count) * chunks; }

  // False if there is nothing to do.
  DEVICE bool take(i64 work) {
    const int item = work / chunks, window_start = item < windows ? item << call.chain_bits : 0;
    chunk = work - item * chunks;
    group = item < windows ? key_of(members[window_start]) : item - windows;
    if (group == count) return false;
    begin = call.begins[group];
    end = call.begins[group + 1];
    if constexpr (Program::kIndexed) key = call.keys[group];
    chain = item < windows ? chains_in(window_start - begin) : 0;
    if (item < windows && (chain == 0 || start_of(chain) >= end)) return false;
    return !Program::kIndexed || (u64)key < call.entries;
  }

  template <class T>
  DEVICE Chunk<T, kWidth> read(int i, const char* row, bool enabled) const {
    Chunk<T, kWidth> values;
    const i64 stride = kAligned ? T::kBytes : call.operands[i].column_stride,
              column = chunk * kWidth;
    if constexpr (kAligned) {
      values.template load_whole<false>(enabled, row + column * stride);
    } else {
      EACH(e, kWidth) {
        values.template load_element<false>(e, enabled && column + e < cols,
                                            row + (column + e) * stride);
      }
    }
    return values;
  }

  template <class T>
  DEVICE Chunk<T, kWidth> gather(int i) const {
    return read<T>(i, &call.at_row<char>(i, row()), true);
  }

  template <class T>
  DEVICE void store(int i, const float (&values)[kWidth]) const {
    const auto rounded = Chunk<T, kWidth>::rounded(values);
    const i64 stride = kAligned ? T::kBytes : call.operands[i].column_stride,
              column = chunk * kWidth;
    char* const to = &call.at_row<char>(i, row()) + column * stride;
    if constexpr (kAligned) {
      rounded.store_whole(true, to);
    } else {
      EACH(e, kWidth) rounded.store_element(e, column + e < cols, to + e * stride);
    }
  }

  // sums = load(0) + load(1) + ..., with several loads in flight. If kScaled, each has a factor.
  template <class T, bool kScaled, class Load>
  static DEVICE void add_in_order(float (&sums)[kWidth], int length, Load load) {
    EACH(e, kWidth) sums[e] = -0.0f;
#pragma unroll 1
    for (int first = 0; first < length; first += kAtOnce) {
      Chunk<T, kWidth> loaded[kAtOnce];
      float factors[kAtOnce];
      load(first, loaded, factors);
      EACH(k, kAtOnce) EACH(e, kWidth) {
        if (first + k < length)
          sums[e] = kScaled ? fmaf(factors[k], loaded[k][e], sums[e]) : sums[e] + loaded[k][e];
      }
    }
  }

  // A first chain may share its window with the last of the group before.
  DEVICE char* partial(int number) const {
    const i64 place = 2 * (i64)(start_of(number) >> call.chain_bits) + (number == 0);
    return reinterpret_cast<char*>(call.partials + (place * chunks + chunk) * kWidth);
  }

  template <class T>
  DEVICE void sum_chain(int i, float (&sums)[kWidth]) const {
    const int start = start_of(chain), length = min(end - start, 1 << call.chain_bits);
    add_in_order<T, Program::kScaled>(
        sums, length, [&](int first, Chunk<T, kWidth>* loaded, float* factors) {
          u64 pairs[kAtOnce];
          EACH(k, kAtOnce) pairs[k] = terms[start + min(first + k, length - 1)];
          const char* rows[kAtOnce];
          EACH(k, kAtOnce) {
            const int row = item_of(pairs[k]);
            rows[k] = Program::kInBags ? &call.at_row<char>(i, row) : call.at_position(i, row);
            factors[k] = __int_as_float(key_of(pairs[k]));
          }
          EACH(k, kAtOnce) loaded[k] = read<T>(i, rows[k], first + k < length);
        });
  }

  // True for the one thread that ends up with the sum of the whole group.
  template <class T>
  DEVICE bool sum(int i, float (&sums)[kWidth]) {
    sum_chain<T>(i, sums);
    const int chains = chains_in(end - begin);
#pragma unroll 1
    for (int span = 1; span < chains; span *= kFanIn) {
      const int node = chain & -(span * kFanIn);
      const int children = min(kFanIn, (chains - node + span - 1) / span);
      if (children == 1) continue;
      Chunk<f32, kWidth>::rounded(sums).store_whole(true, partial(chain));
      __threadfence();
      // A node counts in the window of its second child, which no other node does.
      unsigned* const arrivals =
          call.chain_arrivals + (start_of(node + span) >> call.chain_bits) * chunks + chunk;
      if (atomicAdd(arrivals, 1) + 1 != children) return false;
      __threadfence();
      add_in_order<f32, false>(sums, children, [&](int first, Chunk<f32, kWidth>* loaded, float*) {
        EACH(k, kAtOnce) {
          loaded[k].template load_whole<false>(first + k < children,
                                               partial(node + min(first + k, children - 1) * span));
        }
      });
      chain = node;
    }
    return true;
  }

  // Ahead of a SegmentTeam: leaves the sum of each group of several chains in place of its first.
  template <class T>
  DEVICE void sum_frequent_keys(int i) {
    for (i64 work = first_work(); work < total_work(); work += step()) {
      float sums[kWidth];
      if (take(work) && chains_in(end - begin) > 1 && sum<T>(i, sums))
        Chunk<f32, kWidth>::rounded(sums).store_whole(true, partial(0));
    }
  }
};

// A SegmentStage that has row values. kLanes neighbouring threads share a group, and take its
// chunks in turn. All threads of a warp stay in step, even those that have no group.
template <class Program, bool kAligned, int kLanes>
struct SegmentTeam : SegmentStage<Program, kAligned> {
  using Stage = SegmentStage<Program, kAligned>;
  using Stage::begin, Stage::call, Stage::chunk, Stage::chunks, Stage::count, Stage::end,
      Stage::group, Stage::key, Stage::kWidth;
  const int lane = threadIdx.x % kLanes;
  bool has_group;

  // Work is the first group of a warp.
  DEVICE i64 first_work() const { return Stage::first_work() / 32 * (32 / kLanes); }
  DEVICE i64 step() const { return Stage::step() / kLanes; }
  DEVICE i64 total_work() const { return count; }

  DEVICE void take(i64 work) {
    group = work + own_lane() / kLanes;
    has_group = group < count;
    if (!has_group) return;
    begin = call.begins[group];
    end = call.begins[group + 1];
    if constexpr (Program::kIndexed) has_group = (u64)(key = call.keys[group]) < call.entries;
  }

  DEVICE bool has_chunk() const { return has_group && chunk < chunks; }
  DEVICE bool has_column(int e) const { return kAligned || chunk * kWidth + e < this->cols; }
  // If so, the sums of the first sweep are still in its registers.
  DEVICE bool has_one_chunk() const { return chunks <= kLanes; }

  template <class T>
  DEVICE void sum(int i, float (&sums)[kWidth]) {
    this->chain = 0;
    if (this->chains_in(end - begin) == 1) return this->template sum_chain<T>(i, sums);
    Chunk<f32, kWidth> found;
    found.template load_whole<false>(true, this->partial(0));
    EACH(e, kWidth) sums[e] = found[e];
  }

  // For a later sweep, which would otherwise ask for it only once the reductions are done.
  template <class T>
  DEVICE void prefetch(int i) const {
    const char* const from =
        &call.template at_row<char>(i, this->row()) +
        chunk * kWidth * (kAligned ? T::kBytes : call.operands[i].column_stride);
    asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
  }

  template <bool kIsMax>
  static DEVICE float combine(float a, float b) {
    return !kIsMax ? a + b : a > b ? a : b;
  }

  // Neighbours first, so that more lanes only add terms that change nothing.
  template <bool kIsMax>
  static DEVICE float across_lanes(float value) {
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2)
      value = combine<kIsMax>(value, __shfl_xor_sync(~0U, value, distance));
    return value;
  }

  template <class T>
  DEVICE float load_row(int i) const {
    if (!has_group) return 0;
    Chunk<T, 1> one;
    one.template load_element<false>(0, true, &call.template at_row<char>(i, this->row()));
    return one[0];
  }

  template <class T>
  DEVICE void store_row(int i, float value) const {
    const float values[] = {value};
    if (has_group && lane == 0)
      Chunk<T, 1>::rounded(values).store_element(0, true,
                                                 &call.template at_row<char>(i, this->row()));
  }
};
