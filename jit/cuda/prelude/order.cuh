// An OrderStage. A block has a row, and each of its warps a stretch of that.
//
// A threshold is found a digit at a time, from histograms of the keys' bits. After the first digit,
// each warp packs the keys that may reach it into the workspace, and later passes see only those:
// the view. So the row is read once for its maximum, once for the first digit, and once to be
// packed. Weights are added as integers, so no result depends on the order of the additions.

struct Stretch {
  int begin, end;
};

// A sum of weights, in units of 2^-62.
struct Mass {
  u64 high, low;

  DEVICE void add(float weight) {
    const u64 units = __float2ull_rn(weight * 0x1p62f);
    high += units >> 32, low += (unsigned)units;
  }
  DEVICE void add(const Mass& other) { high += other.high, low += other.low; }
  DEVICE bool is_zero() const { return (high | low) == 0; }
  DEVICE double value() const { return (double)high * 0x1p-30 + (double)low * 0x1p-62; }
};

// A `sum`. It waits for the next pass over the whole row, and so needs none of its own.
template <class Weight>
struct LazySum {
  Weight weight;
  Mass own = {};
  bool is_done = false;
};
template <class Weight>
DEVICE LazySum<Weight> lazy_sum(Weight weight) {
  return {weight};
}

// The least float that reaches it. A key of -inf weighs nothing, and so can pad a vector.
DEVICE float as_floor(double floor) { return fmaxf(__double2float_ru(floor), -0x1.fffffep127f); }

template <class T>
struct OrderedRow {
  static constexpr int kWidth = 16 / T::kBytes, kVectors = 4, kWarps = kOrderThreads / 32;
  static constexpr int kBins = 2048, kOwnBins = kBins / kOrderThreads;
  static constexpr int kDigitCount = T::kBytes == 4 ? 3 : 2;
  static constexpr unsigned kZero = 1U << 31;
  using Keys = float[kWidth];

  const OrderArguments& call;
  i64 row;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const char* const keys = place(call.key);
  const i64 first_packed = (i64)blockIdx.x * kWarps * call.stretch;
  float top = 0, own_top = 0;
  bool is_packed = false;
  float view_floor = 0;  // If it is.
  Stretch own = whole_stretch();

  DEVICE char* place(int i) const {
    const auto stride = [&](int axis) { return call.operands[i].strides[axis]; };
    return call.operands[i].data + offset_in(call.rank, call.extents, stride, row);
  }

  DEVICE double pick(double column) const {
    const bool loads = threadIdx.x == 0 && column > -1 && column < call.cols;
    return *share_among_warps(loads ? load_scalar<T>(keys + (i64)column * call.step) : 0);
  }

  template <class Dtype>
  DEVICE void store(int i, double value) const {
    if (threadIdx.x == 0) store_scalar<Dtype>(place(i), value);
  }

  // Each block notes its first.
  DEVICE void blame(int i, double value) const {
    Fault& own_fault = call.faults[blockIdx.x];
    if (threadIdx.x == 0 && own_fault.operand == 0)
      own_fault = {call.operands[i].name, row, 0, __double_as_longlong(value)};
  }

  DEVICE double largest() {
    float best = -infinity();
    bool has_nan = false;
    view_from(-infinity());
    each(own, [&](const Keys& xs, int) {
      EACH(e, kWidth) best = fmaxf(best, xs[e]), has_nan |= xs[e] != xs[e];
    });
    own_top = best;
    EACH(level, 5) best = fmaxf(best, __shfl_xor_sync(~0U, best, 1 << level));
    const float* const of_warps = share_among_warps(best);
    EACH(other, kWarps) best = fmaxf(best, of_warps[other]);
    return top = __syncthreads_or(has_nan) ? not_a_number() : best;
  }

  template <class Sum>
  DEVICE double kth_largest(double k, Sum& sum) {
    if (k > call.cols) return -infinity();
    if (k < 2) return top;
    float floor = -infinity();
    if (2 * k <= kOrderThreads) {
      // What k of the threads reach, k keys do, and usually not many more.
      unsigned bits = 0;
#pragma unroll 4
      for (unsigned bit = kZero; bit >= 1 << 16; bit /= 2) {
        if (__syncthreads_count(bits_of(own_top) >= (bits | bit)) >= (int)k) bits |= bit;
      }
      view_from(floor);
      pack_from(floor = as_floor(key_of(bits)), sum);
    }
    return threshold([](float) { return 1ULL; }, floor, [&](u64) { return (u64)k; }, sum);
  }

  template <class Weight, class Sum>
  DEVICE double mass_threshold(Weight weight, float floor, double share, Sum& sum) {
    if (share >= 1) return -infinity();
    const float unit = __int_as_float((127 + 30 + __clz(call.cols)) << 23);  // No sum overflows.
    return threshold([&](float x) { return __float2ull_rn(weight(x) * unit); }, floor,
                     [&](u64 total) { return max(min((u64)ceil(share * total), total), 1ULL); },
                     sum);
  }

  // The warps share out the stretch that holds the place, until that has one key.
  template <class Weight, class Sum>
  DEVICE double first_beyond(Weight weight, float floor, double share, Sum& sum) {
    struct Part {
      Mass mass;
      Stretch stretch;
    };
    view_from(floor);
    Stretch stretch = own;
    Mass before = {};
#pragma unroll 1
    for (double wanted = -1;;) {
      Mass mass = {};
      each(stretch, sum, [&](const Keys& xs, int) {
        EACH(e, kWidth) mass.add(xs[e] >= floor ? weight(xs[e]) : 0);
      });
      const Part* const parts = share_among_warps(Part{across_warp(mass), stretch});
      Mass through = before;
      if (wanted < 0) {
        Mass total = {};
#pragma unroll 4
        for (int other = 0; other < kWarps; ++other) total.add(parts[other].mass);
        if (total.is_zero()) return -1;
        wanted = share * total.value();
      }
#pragma unroll 1
      for (int other = 0; other < kWarps; ++other) {
        if (parts[other].mass.is_zero()) continue;
        before = through, stretch = parts[other].stretch;
        through.add(parts[other].mass);
        if (through.value() > wanted) break;
      }
      if (stretch.end - stretch.begin == 1)
        return is_packed ? call.columns[first_packed + stretch.begin] : stretch.begin;
      const int least = (stretch.end - stretch.begin + kWarps - 1) / kWarps;
      const int length = least == 1 ? 1 : (least + kWidth - 1) & -kWidth;
      stretch = {stretch.begin + warp * length,
                 min(stretch.begin + (warp + 1) * length, stretch.end)};
    }
  }

  template <class Sum>
  DEVICE double total(Sum& sum) {
    if (!sum.is_done) {
      view_from(-infinity());
      each(own, sum, [](const Keys&, int) {});
    }
    const Mass* const of_warps = share_among_warps(across_warp(sum.own));
    Mass all = {};
    EACH(other, kWarps) all.add(of_warps[other]);
    return all.value();
  }

  DEVICE Stretch whole_stretch() const {
    return {warp * call.stretch, min((warp + 1) * call.stretch, call.cols)};
  }

  DEVICE void view_from(float floor) {
    if (is_packed && floor < view_floor) is_packed = false, own = whole_stretch();
  }

  // Each warp's value, as its first lane has it. That lasts until the next call.
  template <class Value>
  DEVICE const Value* share_among_warps(const Value& value) const {
    __shared__ Value of_warps[kWarps];
    __syncthreads();
    if (lane == 0) of_warps[warp] = value;
    __syncthreads();
    return of_warps;
  }

  static DEVICE Mass across_warp(Mass mass) {
    EACH(level, 5) {
      mass.add(Mass{__shfl_xor_sync(~0U, mass.high, 1 << level),
                    __shfl_xor_sync(~0U, mass.low, 1 << level)});
    }
    return mass;
  }

  // The sum over this lane and those before it.
  template <class Number>
  DEVICE Number scan_warp(Number sum) const {
    EACH(level, 5) {
      const Number earlier = __shfl_up_sync(~0U, sum, 1 << level);
      if (lane >= 1 << level) sum += earlier;
    }
    return sum;
  }

  // The lanes of a warp call visit(a vector of keys, the place of its first) together, and in the
  // order of the view. Vectors start on 16-byte boundaries.
  template <class Visit>
  DEVICE void each(Stretch stretch, Visit visit) const {
    const char* const view = is_packed ? call.packed + first_packed * T::kBytes : keys;
    const i64 step = is_packed ? T::kBytes : call.step;
    const bool is_dense = step == T::kBytes;
    const int shift = is_dense ? (unsigned)((u64)view + stretch.begin * step) % 16 / T::kBytes : 0;
    const auto is_whole = [&](int first) {
      return is_dense && first >= stretch.begin && first + kWidth <= stretch.end;
    };
#pragma unroll 1
    for (int start = stretch.begin - shift; start < stretch.end;) {
      Chunk<T, kWidth> chunks[kVectors];
      EACH(v, kVectors) {
        const int first = start + (32 * v + lane) * kWidth;
        chunks[v].template load_whole<false>(is_whole(first), view + (i64)first * T::kBytes);
      }
#pragma unroll 1
      for (int left = kVectors; left > 0 && start < stretch.end; --left, start += 32 * kWidth) {
        const int first = start + lane * kWidth;
        Keys xs;
        EACH(e, kWidth) xs[e] = chunks[0][e];
        EACH(v, kVectors - 1) chunks[v] = chunks[v + 1];
        if (!is_whole(first)) {
          EACH(e, kWidth) {
            const bool is_within = first + e >= stretch.begin && first + e < stretch.end;
            Chunk<T, 1> one;
            one.template load_element<false>(0, is_within, view + (first + e) * step);
            xs[e] = is_within ? one[0] : -infinity();
          }
        }
        visit(xs, first);
      }
    }
  }

  template <class Sum, class Visit>
  DEVICE void each(Stretch stretch, Sum& sum, Visit visit) const {
    const bool adds = !sum.is_done && !is_packed;
    each(stretch, [&](const Keys& xs, int first) {
      if (adds) EACH(e, kWidth) sum.own.add(sum.weight(xs[e]));
      visit(xs, first);
    });
    sum.is_done |= adds;
  }

  template <class Sum>
  DEVICE void pack_from(float floor, Sum& sum) {
    char* const packed = call.packed + first_packed * T::kBytes;
    int end = own.begin;
    each(own, sum, [&](const Keys& xs, int first) {
      int count = 0;
      EACH(e, kWidth) count += xs[e] >= floor;
      if (!__any_sync(~0U, count != 0)) return;
      const int through = scan_warp(count);
      int to = end + through - count;
      EACH(e, kWidth) {
        if (!(xs[e] >= floor)) continue;
        const unsigned bits = T::round(xs[e], 0);
        store_if<T::kBytes>(true, packed + (i64)to * T::kBytes, &bits);
        call.columns[first_packed + to++] = first + e;
      }
      end += __shfl_sync(~0U, through, 31);
    });
    own.end = end, is_packed = true, view_floor = floor;
  }

  // In the order of the keys, with one zero. The bits that a dtype lacks are 0.
  static DEVICE unsigned bits_of(float key) {
    const unsigned bits = __float_as_uint(key + 0.0f);
    return bits >= kZero ? -bits : bits + kZero;
  }
  static DEVICE float key_of(unsigned bits) {
    return __uint_as_float(bits >= kZero ? bits - kZero : -bits);
  }

  // The largest key such that those from it on have wanted_of(the units of all) or more.
  template <class Units, class WantedOf, class Sum>
  DEVICE double threshold(Units units, float floor, WantedOf wanted_of, Sum& sum) {
    // A bin has two words, as shared memory adds only 32 bits at once.
    __shared__ unsigned lows[kBins], highs[kBins];
    __shared__ u64 still_wanted;
    __shared__ unsigned digit;
    view_from(floor);
    unsigned found = 0, known = 0;
    u64 wanted = 0;
#pragma unroll 1
    for (int level = 0; level < kDigitCount; ++level) {
      const int shift = max(21 - 11 * level, 0);
      EACH(i, kOwnBins)
      lows[i * kOrderThreads + threadIdx.x] = highs[i * kOrderThreads + threadIdx.x] = 0;
      __syncthreads();
      // A thread collects what goes to one bin, so that equal keys do not queue for it.
      unsigned bin = 0;
      u64 collected = 0;
      const auto hand_in = [&] {
        const unsigned low = collected;
        const unsigned high = (collected >> 32) + (atomicAdd(lows + bin, low) + low < low);
        if (high != 0) atomicAdd(highs + bin, high);
        collected = 0;
      };
      each(own, sum, [&](const Keys& xs, int) {
        EACH(e, kWidth) {
          const unsigned bits = bits_of(xs[e]), next = (bits >> shift) % kBins;
          if (!(xs[e] >= floor) || (bits & known) != found) continue;
          if (next != bin && collected != 0) hand_in();
          bin = next, collected += units(xs[e]);
        }
      });
      if (collected != 0) hand_in();
      __syncthreads();

      const int first_bin = kBins - 1 - kOwnBins * threadIdx.x;
      u64 bins[kOwnBins], held = 0, all = 0;
      EACH(i, kOwnBins) held += bins[i] = (u64)highs[first_bin - i] << 32 | lows[first_bin - i];
      const u64 through = scan_warp(held);
      const u64* const of_warps = share_among_warps(__shfl_sync(~0U, through, 31));
      u64 above = through - held;
#pragma unroll 4
      for (int other = 0; other < kWarps; ++other) {
        all += of_warps[other];
        if (other < warp) above += of_warps[other];
      }
      if (level == 0) wanted = wanted_of(all);
      if (all < wanted) return -infinity();
      EACH(i, kOwnBins) {
        if (above < wanted && wanted <= above + bins[i])
          digit = first_bin - i, still_wanted = wanted - above;
        above += bins[i];
      }
      __syncthreads();
      found |= digit << shift, known = ~0U << shift, wanted = still_wanted;
      if (!is_packed) pack_from(fmaxf(key_of(found), as_floor(floor)), sum);
    }
    return key_of(found);
  }
};

// For one warp, after all the blocks: reports the first row that any has blamed.
DEVICE void report_first_fault(const OrderArguments& call) {
  constexpr u64 kNone = ~0ULL;
  u64 first = kNone;
#pragma unroll 1
  for (int block = threadIdx.x; block < call.blocks; block += 32) {
    if (call.faults[block].operand != 0) first = min(first, (u64)call.faults[block].position);
  }
  EACH(level, 5) first = min(first, __shfl_xor_sync(~0U, first, 1 << level));
  if (threadIdx.x != 0 || first == kNone) return;
  const Fault& fault = call.faults[first % call.blocks];
  report_fault(call.fault, fault.operand, fault.position, 0, fault.value);
}
