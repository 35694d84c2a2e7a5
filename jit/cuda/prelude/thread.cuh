// Which elements a thread works on, and where they lie.
//
// The threads that share a row are its lanes. Each takes a chunk of kWidth elements from each of
// the row's slots. A chunk runs along the row, or in the strided layout across kWidth rows. The
// rows of one chunk are a unit, and the units of one block a group. The blocks that share a group
// are a team. A Tiling has the numbers.

// kAligned: every chunk is whole, and lies on a 16-byte boundary. kGeneral: any strides.
enum Access { kAligned, kUnaligned, kGeneral };
// kRegisters: a thread has one batch of kSlots slots. Otherwise each sweep loops over batches.
enum Storage { kRegisters, kShared, kStreamed };

extern __shared__ __align__(16) unsigned shared_row[];

template <class Tiling, Access kAccess>
struct Thread : Tiling {
  using Column = typename Tiling::Column;
  using Tiling::kBlocks, Tiling::kLanes, Tiling::kOperands, Tiling::kSide, Tiling::kSlots,
      Tiling::kStrided, Tiling::kThreads, Tiling::kWidth;
  static constexpr bool kWholeChunks = kAccess == kAligned;
  static constexpr int kRows = kStrided ? kWidth : 1, kColumns = kStrided ? 1 : kWidth;
  static constexpr int kUnits = kThreads / kLanes;

  struct Slot {
    Column start;  // The column of lane 0.
    int columns;   // Of this lane's chunk, that are within the row.
    DEVICE bool has(int e) const { return columns > (kWholeChunks || kStrided ? 0 : e); }
  };

  const SweepCall& call;
  const SweepOperand* operands;
  int lane;
  unsigned exchanges = 0;
  // Of the current unit.
  i64 unit;
  int rows;
  int limit;  // If Tiling::kLimited, no chunk that starts there or later is read.
  char* at[kOperands];

  DEVICE Thread(const SweepArguments<kOperands>& arguments)
      : call(arguments.call), operands(arguments.operands) {
    lane = block() * kLanes + threadIdx.x / kSide % kLanes;
  }

  DEVICE int blocks() const { return kBlocks > 0 ? kBlocks : call.team_blocks; }
  DEVICE int block() const { return blockIdx.x % blocks(); }
  DEVICE i64 team() const { return blockIdx.x / blocks(); }
  DEVICE Column cols() const {
    return Tiling::kMinCols == Tiling::kMaxCols ? Tiling::kMinCols : (Column)call.cols;
  }
  // Where the loop of a sweep that stores nothing may end.
  DEVICE Column needed_cols() const { return Tiling::kLimited && limit < cols() ? limit : cols(); }
  DEVICE int slot_columns() const { return blocks() * kLanes * kColumns; }
  DEVICE Column column(Slot slot) const { return slot.start + lane * kColumns; }
  DEVICE bool has_row(int e) const { return rows > (kWholeChunks || !kStrided ? 0 : e); }
  DEVICE bool has(Slot slot, int e) const { return has_row(e) && slot.has(e); }

  DEVICE Slot slot(Column batch, int k) const {
    const Column start = batch + k * slot_columns();
    if (Tiling::kStorage == kRegisters && start + slot_columns() <= Tiling::kMinCols) {
      return {start, kColumns};
    }
    const Column left = cols() - lane * kColumns - start;
    return {start, (int)(sizeof left == 4  ? left
                         : left < 0        ? 0
                         : left < kColumns ? left
                                           : kColumns)};
  }

  DEVICE void move_to(i64 group) {
    unit = call.first_unit + group * kUnits + threadIdx.x / (kSide * kLanes) * kSide +
           threadIdx.x % kSide;
    i64 rest = call.row_rank > 1 ? unit / call.row_extents[0] : 0;
    const i64 inner = (unit - rest * call.row_extents[0]) * kRows;
    rows = kStrided && call.inner_rows - inner < kRows ? (int)(call.inner_rows - inner) : kRows;
    if (kUnits > 1 && unit >= call.units) rows = 0;
    EACH(i, kOperands) at[i] = operands[i].data;
    advance(0, inner);
#pragma unroll 1
    for (int axis = 1; axis < call.row_rank; ++axis) {
      const i64 outer = axis + 1 < call.row_rank ? rest / call.row_extents[axis] : 0;
      advance(axis, rest - outer * call.row_extents[axis]);
      rest = outer;
    }
  }

  DEVICE void advance(int axis, i64 steps) {
    EACH(i, kOperands) {
      if (Tiling::kByRow >> i & 1) at[i] += steps * operands[i].row_strides[axis];
    }
  }

  // Not for kGeneral. The empty asm keeps the terms apart, so that `start` folds into the access.
  template <class T>
  DEVICE char* address(int i, char* row, Slot slot) const {
    const i64 stride = kStrided ? operands[i].column_strides[0] : T::kBytes;
    char* own = row + lane * kColumns * stride;
    if constexpr (!kStrided) asm("" : "+l"(own));
    return own + slot.start * stride;
  }

  // For kGeneral: calls whole(address) if the chunk allows that, or else each(within, address) for
  // every element in turn.
  template <class T, class Whole, class Each>
  DEVICE void walk(int i, char* row, Slot slot, bool enabled, Whole whole, Each each) const {
    const i64* const strides = operands[i].column_strides;
    char* const dense = address<T>(i, row, slot);
    if (!enabled || slot.columns <= 0) return;
    if (call.column_rank == 1 && strides[0] == T::kBytes && slot.columns >= kWidth &&
        (u64)dense % Chunk<T, kWidth>::kPiece == 0) {
      return whole(dense);
    }
#pragma unroll 1
    for (int e = 0; e < kWidth; ++e) {
      i64 rest = column(slot) + e, offset = 0;
      int axis = 0;
#pragma unroll 1
      for (; axis + 1 < call.column_rank; ++axis) {
        const i64 outer = rest / call.column_extents[axis];
        offset += (rest - outer * call.column_extents[axis]) * strides[axis];
        rest = outer;
      }
      each(e < slot.columns, row + offset + rest * strides[axis]);
    }
  }

  template <class T, bool kConstant>
  DEVICE Chunk<T, kWidth> read(int i, char* row, Slot slot, int row_count) const {
    Chunk<T, kWidth> chunk;
    const char* const from = address<T>(i, row, slot);
    if constexpr (kAccess == kAligned) {
      chunk.template load_whole<kConstant>(row_count > 0 && slot.has(0), from);
    } else if constexpr (kAccess == kUnaligned) {
      EACH(e, kWidth) {
        const bool enabled = row_count > (kStrided ? e : 0) && slot.has(e);
        chunk.template load_element<kConstant>(e, enabled, from + e * T::kBytes);
      }
    } else {
      const auto whole = [&](char* place) { chunk.template load_whole<kConstant>(true, place); };
      walk<T>(i, row, slot, row_count > 0, whole, [&](bool within, char* place) {
        Chunk<T, 1> one;
        one.template load_element<kConstant>(0, within, place);
        chunk.shift_in(one);
      });
    }
    return chunk;
  }

  template <class T>
  DEVICE void write(int i, char* row, Slot slot, int row_count,
                    const float (&values)[kWidth]) const {
    auto chunk = Chunk<T, kWidth>::rounded(values);
    char* const to = address<T>(i, row, slot);
    if constexpr (kAccess == kAligned) {
      chunk.store_whole(row_count > 0 && slot.has(0), to);
    } else if constexpr (kAccess == kUnaligned) {
      EACH(e, kWidth) {
        chunk.store_element(e, row_count > (kStrided ? e : 0) && slot.has(e), to + e * T::kBytes);
      }
    } else {
      const auto whole = [&](char* place) { chunk.store_whole(true, place); };
      walk<T>(i, row, slot, row_count > 0, whole, [&](bool within, char* place) {
        chunk.store_element(0, within, place);
        chunk.shift_in({});
      });
    }
  }

  // What the generated code calls, by the axes of operand `i`.

  template <class T>
  DEVICE Chunk<T, kWidth> load_elements(int i, Slot slot) const {
    return read<T, false>(i, at[i], slot, Tiling::kLimited && column(slot) >= limit ? 0 : rows);
  }

  template <class T>
  DEVICE void store_elements(int i, Slot slot, const float (&values)[kWidth]) const {
    write<T>(i, at[i], slot, rows, values);
  }

  template <class T>
  DEVICE Chunk<T, kColumns> load_columns(int i, Slot slot) const {
    if constexpr (kStrided) {
      Chunk<T, 1> chunk;
      chunk.template load_element<true>(0, slot.has(0), address<T>(i, operands[i].data, slot));
      return chunk;
    } else {
      return read<T, true>(i, operands[i].data, slot, 1);
    }
  }

  template <class T>
  DEVICE float load_row(int i, int e) const {
    Chunk<T, 1> chunk;
    chunk.template load_element<true>(0, has_row(e), at[i] + e * operands[i].row_strides[0]);
    return chunk[0];
  }

  DEVICE int load_position(int i, int e) const { return __float_as_int(load_row<f32>(i, e)); }

  template <class T>
  DEVICE void store_row(int i, int e, float value) const {
    const float values[] = {value};
    Chunk<T, 1>::rounded(values).store_element(0, lane == 0 && has_row(e),
                                               at[i] + e * operands[i].row_strides[0]);
  }

  // After bad data: NaN, or an integer 0, for all that this thread would have stored, unless that
  // replaces an input.
  template <class T, bool kByColumn>
  DEVICE void fill_with_nan(int i) {
    if (call.in_place >> i & 1) return;
    float values[kWidth];
    EACH(e, kWidth) values[e] = not_a_number();
#pragma unroll 1
    for (i64 group = team(); group < call.groups; group += call.teams) {
      move_to(group);
      if constexpr (kByColumn) {
#pragma unroll 1
        for (Column start = 0; start < cols(); start += slot_columns())
          store_elements<T>(i, slot(start, 0), values);
      } else {
        EACH(e, kRows) store_row<T>(i, e, not_a_number());
      }
    }
  }

  // A thread reads back only what it put there itself, so there is no barrier.
  template <class T>
  DEVICE Chunk<T, kWidth>& in_shared_memory(Slot slot) const {
    return reinterpret_cast<Chunk<T, kWidth>*>(shared_row)[slot.start / kWidth + lane];
  }

  // Starts the block's next rows on their way to the L2 cache, at no cost in registers.
  template <class T>
  DEVICE void prefetch(int i) const {
    const i64 ahead = call.parts * kUnits;
    if (Tiling::kLimited || call.row_rank > 1 || unit + ahead >= call.units) return;
    EACH(k, kAccess == kGeneral ? 0 : kSlots) {
      const Slot next = slot(0, k);
      const char* const from = address<T>(i, at[i] + ahead * operands[i].row_strides[0], next);
      asm volatile(ONLY_IF("%1", "prefetch.global.L2 [%0]")::"l"(from), "r"(+next.has(0)));
    }
  }

  // Over all threads that meet in a reduction, so that they take the same branch.
  DEVICE bool any(bool flag) const {
    if constexpr (kUnits == 1 && kRows == 1) return flag;
    return kSide * kLanes <= 32 ? __any_sync(~0U, flag) : __syncthreads_or(flag);
  }
};
