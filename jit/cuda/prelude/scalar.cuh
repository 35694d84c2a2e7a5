// Scalar stages, in f64. A result is a position along the kept axes, and its terms are the
// positions along the reduced axes. jobs.hpp says how the work is divided.

template <class T>
constexpr bool kIsBuiltIn = !__is_class(T);  // The others only name a dtype.

template <class T>
DEVICE double load_scalar(const char* from) {
  if constexpr (kIsBuiltIn<T>) {
    return *(const T*)from;
  } else {
    Chunk<T, 1> chunk;
    chunk.template load_element<false>(0, true, from);
    return chunk[0];
  }
}

template <class T>
DEVICE void store_scalar(char* to, double value) {
  if constexpr (!kIsBuiltIn<T>) {
    const float values[] = {(float)value};
    Chunk<T, 1>::rounded(values).store_element(0, true, to);
  } else if constexpr ((T)0.5 != 0) {
    *(T*)to = value;
  } else {
    *(T*)to = Integer<T>::cut(value);
  }
}

// Whether the first kernel of this call has met bad data. For whole warps.
template <class Call>
DEVICE bool is_stopped(const Call& call) {
  const int lane = threadIdx.x % 32;
  unsigned words[2] = {};
  load_if<8, true>(8 * lane < call.checks, (const char*)call.state->failed + 8 * lane, words);
  return __any_sync(~0U, (words[0] | words[1]) != 0);
}

template <class Call>
DEVICE void clear_counters(const Call& call) {
  if (blockIdx.x == 0 && threadIdx.x == 0) call.state->started = call.state->finished = 0;
}

// In a kernel with phases, blocks are numbered in the order in which they start. So all those that
// a block waits for here are running already, or have finished.
DEVICE int wait_for_turn(const ScalarCall& call) {
  __shared__ int number;
  if (threadIdx.x == 0) {
    const int own = atomicAdd(&call.state->started, 1) - call.counted;
    int job = 0;
#pragma unroll 1
    while (own >= call.jobs[job].end) ++job;
    const volatile unsigned& finished = call.state->finished;
    if (const int earlier = call.jobs[job].waits_for; earlier > 0) {
#pragma unroll 1
      while ((int)(finished - call.counted) < earlier) __nanosleep(40);
      __threadfence();
    }
    number = own;
  }
  __syncthreads();
  return number;
}

DEVICE void end_turn(const ScalarCall& call) {
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence();
  atomicAdd(&call.state->finished, 1);
}

struct Total {
  bool is_max;
  double value = is_max ? -infinity() : 0;

  DEVICE void add(double term) { value = !is_max ? value + term : term > value ? term : value; }
  DEVICE void across_lanes(int lanes) {
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2)
      add(__shfl_xor_sync(~0U, value, distance));
  }
};

// Where the values of a scalar stage lie.
template <int kOperands, unsigned kColumns>
struct ScalarSpace {
  struct Place {
    unsigned kept, reduced;
    i64 result, term;
    char* at[kOperands];
  };

  const ScalarCall& call;
  const ScalarOperand* operands;

  DEVICE ScalarSpace(const ScalarArguments<kOperands>& arguments)
      : call(arguments.call), operands(arguments.operands) {}

  DEVICE i64 count(unsigned axes) const { return call.counts[axes]; }

  // Calls visit(dimension, position along it) for a position along some axes.
  template <class Visit>
  DEVICE void unfold(unsigned axes, i64 position, Visit visit) const {
#pragma unroll 1
    for (int d = 0; axes != 0 && position > 0; ++d) {
      const Dimension& dimension = call.dimensions[d];
      if ((axes >> dimension.axis & 1) == 0) continue;
      const i64 outer = __umul64hi(position, dimension.reciprocal) >> dimension.shift;
      visit(d, position - outer * dimension.extent);
      position = outer;
    }
  }

  DEVICE Place place(unsigned kept, i64 result, unsigned reduced = 0, i64 term = 0) const {
    Place place = {kept, reduced, result, term};
    EACH(i, kOperands) place.at[i] = operands[i].data;
    const auto advance = [&](int d, i64 steps) {
      EACH(i, kOperands) place.at[i] += steps * operands[i].strides[d];
    };
    unfold(kept, result, advance);
    unfold(reduced, term, advance);
    return place;
  }

  DEVICE double index(unsigned axis, const Place& place) const {
    i64 sum = 0;
    const auto add = [&](int d, i64 steps) {
      if (axis >> call.dimensions[d].axis & 1) sum += steps * call.dimensions[d].index_stride;
    };
    unfold(place.kept, place.result, add);
    unfold(place.reduced, place.term, add);
    return sum;
  }

  template <class T>
  DEVICE double pick(int i, const Place& place, double column) const {
    if (column <= -1 || column >= count(kColumns) || count(kColumns) == 0) return 0;
    const char* from = place.at[i];
    const auto go_back = [&](int d, i64 steps) { from -= steps * operands[i].strides[d]; };
    unfold(place.kept & kColumns, place.result, go_back);
    unfold(place.reduced & kColumns, place.term, go_back);
    unfold(kColumns, column >= 1 ? (i64)column : 0,
           [&](int d, i64 steps) { from += steps * operands[i].strides[d]; });
    return load_scalar<T>(from);
  }

  // Adds up the parts of a reduction along these axes. For whole warps, which all get the same
  // bits.
  DEVICE double total(int number, unsigned axes, bool is_max) const {
    const int lane = threadIdx.x % 32, count = call.parts[axes];
    const double* const parts = call.totals + number * kMostParts + lane;
    Total total = {is_max};
    double own[kMostParts / 32];
    EACH(k, kMostParts / 32) own[k] = 32 * k + lane < count ? parts[32 * k] : total.value;
    total.value = own[0];
    if (count > 32) EACH(k, kMostParts / 32 - 1) total.add(own[k + 1]);
    total.across_lanes(min(count, 32));
    return __shfl_sync(~0U, total.value, 0);
  }

  // After bad data, by the whole grid.
  template <class T>
  DEVICE void fill(int i, unsigned axes, double value) const {
#pragma unroll 1
    for (i64 own = (i64)blockIdx.x * kScalarThreads + threadIdx.x; own < count(axes);
         own += (i64)gridDim.x * kScalarThreads) {
      store_scalar<T>(place(axes, own).at[i], value);
    }
  }
};

// A thread of one of the blocks that have a job.
struct JobThread {
  const ScalarCall& call;
  int block, blocks;
  int lane_bits;  // So many lanes share a result.

  DEVICE JobThread(const ScalarCall& call, int job, int number)
      : call(call), lane_bits(call.jobs[job].lane_bits) {
    const int first = job == 0 ? 0 : call.jobs[job - 1].end;
    block = number - first;
    blocks = call.jobs[job].end - first;
  }

  DEVICE i64 first() const { return block * kScalarThreads + threadIdx.x; }
  DEVICE int step() const { return blocks * kScalarThreads; }
  DEVICE int lanes() const { return 1 << lane_bits; }
  DEVICE int lane() const { return threadIdx.x & (lanes() - 1); }

  // Leaves this block's part of each total.
  template <int kCount>
  DEVICE void store_parts(Total (&totals)[kCount], int first_total) const {
    constexpr int kWarps = kScalarThreads / 32;
    __shared__ double of_warps[kCount][kWarps];
    EACH(i, kCount) {
      totals[i].across_lanes(32);
      if (threadIdx.x % 32 == 0) of_warps[i][threadIdx.x / 32] = totals[i].value;
    }
    __syncthreads();
    if (threadIdx.x >= 32) return;
    EACH(i, kCount) {
      totals[i].value = of_warps[i][threadIdx.x % kWarps];
      totals[i].across_lanes(kWarps);
      if (threadIdx.x == 0) call.totals[(first_total + i) * kMostParts + block] = totals[i].value;
    }
  }

  template <class Holds>
  DEVICE bool fails(i64 count, Holds holds) const {
    bool failed = false;
    double limit;
#pragma unroll 1
    for (i64 own = first(); own < count; own += step()) failed |= !holds(own, limit);
    return failed;
  }

  // Stores whether any thread of the block has failed, and gives that.
  DEVICE bool store_failure(bool failed) const {
    static_assert(kMostParts <= kScalarThreads, "a thread for each flag");
    failed = __syncthreads_or(failed);
    if (threadIdx.x == 0) call.state->failed[block] = failed;
    // They are read eight at a time.
    if (block == 0 && threadIdx.x >= blocks && threadIdx.x < (blocks + 7 & -8))
      call.state->failed[threadIdx.x] = 0;
    return failed;
  }

  // Each block that has failed looks for the first position that does, and the block that checked
  // that position reports it. Gives whether there is one.
  template <class T, class Space, class Holds>
  DEVICE bool report(const Space& space, int i, unsigned axes, Holds holds) const {
    double limit;
#pragma unroll 1
    for (i64 start = 0; start < space.count(axes); start += kScalarThreads) {
      const i64 own = start + threadIdx.x;
      if (!__syncthreads_or(own < space.count(axes) && !holds(own, limit))) continue;
      if (own % step() != block * kScalarThreads) return true;
#pragma unroll 1
      while (holds(start, limit)) ++start;
      const char* const from = space.place(axes, start).at[i];
      report_fault(call.fault, space.operands[i].name, start, limit,
                   sizeof(T) == 8 && kIsBuiltIn<T> ? *(const i64*)from : (i64)load_scalar<T>(from));
      return true;
    }
    return false;
  }
};

// The row values that a block of a sweep stage computes for itself. Each row takes one thread, so
// that few warps do any work in f64.
template <class Thread, int kCount>
struct OwnValues {
  static constexpr int kRows = Thread::kRows, kBlockRows = Thread::kUnits * kRows;
  unsigned bits[kCount][kRows];  // Of the rows of this thread's unit.

  DEVICE float value(int k, int e) const { return __uint_as_float(bits[k][e]); }
  DEVICE int position(int k, int e) const { return bits[k][e]; }

  static DEVICE bool warp_has_rows() { return threadIdx.x / 32 * 32 < kBlockRows; }
  static DEVICE unsigned as_value(double value) { return __float_as_uint((float)value); }
  static DEVICE unsigned as_position(double value) { return Integer<int>::cut(value); }

  // compute(row, bits) gets the number of a row, in the order in which the rows are run.
  template <class Compute>
  static DEVICE void for_each_row(const Thread& thread, Compute compute) {
    const SweepCall& call = thread.call;
#pragma unroll 1
    for (int own = threadIdx.x; own < kBlockRows; own += Thread::kThreads) {
      i64 row = thread.unit - unit_in_block(thread) + own / kRows;
      bool exists = row < call.units;
      if constexpr (kRows > 1) {
        const i64 outer = call.row_rank > 1 ? row / call.row_extents[0] : 0;
        const i64 inner = (row - outer * call.row_extents[0]) * kRows + own % kRows;
        exists &= inner < call.inner_rows;
        row = outer * call.inner_rows + inner;
      }
      unsigned results[kCount] = {};
      if (exists) compute(row, results);
      EACH(k, kCount) shared()[k * kBlockRows + own] = results[k];
    }
  }

  // Takes this thread's values, once the block has computed them.
  DEVICE explicit OwnValues(const Thread& thread) {
    __syncthreads();
    const unsigned* const from = shared() + unit_in_block(thread) * kRows;
    EACH(k, kCount) EACH(e, kRows) bits[k][e] = from[k * kBlockRows + e];
    __syncthreads();  // The block may go on to other rows.
  }

  static DEVICE int unit_in_block(const Thread& thread) {
    return (unsigned)(thread.unit - thread.call.first_unit) % Thread::kUnits;
  }

  static DEVICE unsigned* shared() {
    __shared__ __align__(kRows % 4 == 0 ? 16 : 4) unsigned words[kCount * kBlockRows];
    return words;
  }
};
