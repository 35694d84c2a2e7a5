// Scalar stages, in f64. A team of `lanes` threads has a result: a position along the kept axes.
// It shares out the terms, the positions along the reduced axes. Several warps may share the only
// result; then the last one to finish adds up the others' totals, in order.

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

template <int kOperands, unsigned kKept, unsigned kReduced, unsigned kColumns>
struct ScalarThread {
  struct Place {
    i64 result, term;
    char* at[kOperands];
  };

  const ScalarCall& call;
  const ScalarOperand* operands;
  i64 result;
  int lane;
  bool is_last = true;

  DEVICE ScalarThread(const ScalarArguments<kOperands>& arguments)
      : call(arguments.call), operands(arguments.operands) {
    const i64 own = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    result = kReduced == 0 ? own : own / step();
    lane = kReduced == 0 ? 0 : own - result * step();
  }

  DEVICE i64 count(unsigned axes) const {
    i64 product = 1;
    EACH(axis, 8) product *= axes >> axis & 1 ? call.axis_extents[axis] : 1;
    return product;
  }
  DEVICE int step() const { return call.lanes * call.warps; }
  DEVICE i64 first_term() const { return lane; }
  DEVICE i64 terms() const { return result < count(kKept) ? count(kReduced) : 0; }
  DEVICE bool has_result() const { return result < count(kKept) && is_last && lane % 32 == 0; }

  // Calls visit(dimension, position along it) for a row-major position along some axes.
  template <class Visit>
  DEVICE void unfold(unsigned axes, i64 position, Visit visit) const {
#pragma unroll 1
    for (int d = call.rank - 1; axes != 0 && position > 0; --d) {
      if ((axes >> call.axes[d] & 1) == 0) continue;
      const i64 outer = position < call.extents[d] ? 0 : position / call.extents[d];
      visit(d, position - outer * call.extents[d]);
      position = outer;
    }
  }

  DEVICE Place place(i64 own_result, i64 term) const {
    Place place = {own_result, term};
    EACH(i, kOperands) place.at[i] = operands[i].data;
    const auto advance = [&](int d, i64 steps) {
      EACH(i, kOperands) place.at[i] += steps * operands[i].strides[d];
    };
    unfold(kKept, own_result, advance);
    unfold(kReduced, term, advance);
    return place;
  }

  DEVICE double index(unsigned axes, const Place& place) const {
    i64 sum = 0;
    const auto add = [&](int d, i64 steps) {
      if ((axes >> call.axes[d] & 1) == 0) return;
#pragma unroll 1
      while (++d < call.rank) steps *= axes >> call.axes[d] & 1 ? call.extents[d] : 1;
      sum += steps;
    };
    unfold(kKept, place.result, add);
    unfold(kReduced, place.term, add);
    return sum;
  }

  template <class T>
  DEVICE double pick(int i, const Place& place, double column) const {
    if (column <= -1 || column >= count(kColumns) || count(kColumns) == 0) return 0;
    const char* from = place.at[i];
    unfold(kReduced & kColumns, place.term,
           [&](int d, i64 steps) { from -= steps * operands[i].strides[d]; });
    unfold(kColumns, column >= 1 ? (i64)column : 0,
           [&](int d, i64 steps) { from += steps * operands[i].strides[d]; });
    return load_scalar<T>(from);
  }

  template <int kCount>
  DEVICE void finish(Total (&totals)[kCount]) {
    EACH(i, kCount) totals[i].across_lanes(call.lanes);
    if (kKept != 0 || call.warps == 1) return;
    unsigned arrived = 0;
    if (has_result()) {
      EACH(i, kCount) call.partials[lane / 32 * kCount + i] = totals[i].value;
      __threadfence();
      arrived = atomicAdd(call.arrivals, 1) + 1;
      __threadfence();
    }
    __syncwarp();
    is_last = __shfl_sync(~0U, arrived, 0) == call.warps;
    if (!is_last) return;
    EACH(i, kCount) totals[i] = {totals[i].is_max};
#pragma unroll 1
    for (int warp = lane % 32; warp < call.warps; warp += 32) {
      EACH(i, kCount) totals[i].add(call.partials[warp * kCount + i]);
    }
    EACH(i, kCount) totals[i].across_lanes(32);
  }

  // In place of the team's result.
  template <class T>
  DEVICE void fill(int i, double value) const {
    if (result < count(kKept) && lane == 0) store_scalar<T>(place(result, 0).at[i], value);
  }

  // One of the threads that fail looks for the first position that does.
  template <class T, class Holds>
  DEVICE void expect(int i, Holds holds) const {
    double limit;
    if (holds(place(result, 0), limit) || atomicAdd(call.stopped, 1) != 0) return;
    i64 first = 0;
#pragma unroll 1
    while (holds(place(first, 0), limit)) ++first;
    const char* const from = place(first, 0).at[i];
    report_fault(call.fault, operands[i].name, first, limit,
                 sizeof(T) == 8 && kIsBuiltIn<T> ? *(const i64*)from : (i64)load_scalar<T>(from));
  }
};
