// Which elements a thread works on, and where they lie.
//
// The threads that share a row are its lanes. They take it a batch at a time, in which each lane
// has kSlots chunks of kWidth elements. A chunk runs along the row, or in the strided layout across
// kWidth rows. Along the row, the chunks of one warp are neighbours: a run. The rows of one chunk
// are a unit, and the units of one block a group. A Tiling has the numbers.
//
// A row of one batch stays in registers. Otherwise each sweep loops over the batches, some of which
// make a piece. A block takes all pieces of its group, or if call.blocks share it, one. Those
// blocks never wait for each other: each pass over the row is then a launch of its own.

// kAligned: every chunk is whole, and lies on a 16-byte boundary. kGeneral: any strides.
enum Access { kAligned, kUnaligned, kGeneral };

#define INLINED __attribute__((always_inline))

// Calls work(plain). If kSplits, that is compiled twice, and one copy is for plain columns.
template <bool kSplits, class Work>
DEVICE void either_way(bool plain, Work work) {
  if (kSplits && plain) {
    work(true);
  } else {
    work(false);
  }
}

template <class Tiling, Access kAccess>
struct Thread : Tiling {
  using Column = typename Tiling::Column;
  using Unit = typename Tiling::Unit;
  using Tiling::kLanes, Tiling::kOperands, Tiling::kSide, Tiling::kSlots, Tiling::kStreamed,
      Tiling::kStrided, Tiling::kThreads, Tiling::kWidth;
  static constexpr bool kWholeChunks = kAccess == kAligned;
  static constexpr bool kRealigns = kAccess == kUnaligned && !kStrided;
  // A streamed row is told plain by the batch, and any other by the slot.
  static constexpr bool kSplits = !kStrided && kAccess != kGeneral;
  static constexpr int kRows = kStrided ? kWidth : 1, kColumns = kStrided ? 1 : kWidth;
  static constexpr int kUnits = kThreads / kLanes;
  static constexpr int kRunLanes = kStrided || kLanes < 32 ? kLanes : 32;
  static constexpr int kSlotColumns = kRunLanes * kColumns, kRunColumns = kSlots * kSlotColumns;
  static constexpr int kBatchColumns = kLanes * kSlots * kColumns;

  // Plain columns are within the row and before every limit, and none is a target. Their code tests
  // no position: see either_way.
  struct Batch {
    Column start;
    bool plain = false;  // The warp's run is. If kRealigns, a chunk on either side exists too.
  };

  struct Slot {
    Column start;  // The column of lane 0.
    int columns;   // Of this lane's chunk, that are within the row. More than it has means all.
    bool plain = false;
    DEVICE bool has(int e) const { return columns > (kWholeChunks || kStrided ? 0 : e); }
  };

  // The batches that a warp takes in one pass.
  struct Span {
    Column begin, end;
  };

  const SweepCall& call;
  const SweepOperand* operands;
  unsigned part, block = 0;  // Its first group, and which of that group's blocks this is.
  int lane, run_lane;
  int run_start, own_start;  // Within a batch: the first column of the run, and of this lane.
  // Of the current unit.
  Unit unit;
  int rows;
  int limit;  // If Tiling::kLimited, no chunk that starts there or later is read.
  char* at[kOperands];
  float2* records;  // Of the next pass: see Reductions.

  DEVICE Thread(const SweepArguments<kOperands>& arguments)
      : call(arguments.call), operands(arguments.operands), part(blockIdx.x) {
    if (kStreamed && call.blocks > 1) block = part % call.blocks, part /= call.blocks;
    lane = threadIdx.x / kSide % kLanes;
    run_lane = (unsigned)lane % kRunLanes;
    run_start = kLanes == kRunLanes ? 0 : (unsigned)lane / kRunLanes * kRunColumns;
    own_start = run_start + run_lane * kColumns;
  }

  DEVICE Column cols() const {
    return Tiling::kMinCols == Tiling::kMaxCols ? Tiling::kMinCols : (Column)call.cols;
  }
  DEVICE i64 row_stride(int i, int axis) const { return operands[i].strides[axis]; }
  DEVICE i64 column_stride(int i, int axis) const {
    return operands[i].strides[kDimensions - 1 - axis];
  }
  DEVICE Column column(Slot slot) const { return slot.start + own_start; }
  DEVICE bool has_row(int e) const { return rows > (kWholeChunks || !kStrided ? 0 : e); }
  DEVICE bool is_read(Slot slot) const {
    return !Tiling::kLimited || slot.plain || column(slot) < limit;
  }

  // The row's columns from this lane's first chunk of a batch on, counted up to two batches.
  DEVICE int columns_left(Batch batch) const {
    const Column left = cols() - own_start - batch.start;
    return !batch.plain && (sizeof left == 4 || left < 2 * kBatchColumns) ? (int)left
                                                                          : 2 * kBatchColumns;
  }

  DEVICE Slot slot(Batch batch, int k) const {
    const Column start = batch.start + k * kSlotColumns;
    if (!kStreamed && kBatchColumns - kRunColumns + start + kSlotColumns <= Tiling::kMinCols)
      return {start, kColumns};
    return {start, columns_left(batch) - k * kSlotColumns, batch.plain};
  }

  // Whether this launch makes that pass, or only finds its results.
  DEVICE bool makes(int pass) const {
    return !kStreamed || (pass >= call.first_pass && pass <= call.last_pass);
  }

  // A sweep that changes no memory ends at the limit.
  DEVICE Span span(int pass, bool writes) const {
    const Column piece = (Column)call.piece_batches * kBatchColumns, begin = (int)block * piece;
    Column end = Tiling::kLimited && !kStrided && !writes && limit < cols() ? limit : cols();
    end -= run_start;
    if (call.blocks > 1 && begin + piece < end) end = begin + piece;
    return {begin, makes(pass) ? end : begin};
  }

  DEVICE void move_to(Unit group) {
    unit = (Unit)call.first_unit + group * kUnits + threadIdx.x / (kSide * kLanes) * kSide +
           threadIdx.x % kSide;
    Unit rest = call.row_rank > 1 ? unit / (Unit)call.row_extents[0] : 0;
    const Unit inner = (unit - rest * (Unit)call.row_extents[0]) * kRows;
    rows = kStrided && call.inner_rows - inner < kRows ? (int)(call.inner_rows - inner) : kRows;
    if (kUnits > 1 && unit >= (Unit)call.units) rows = 0;
    EACH(i, kOperands) at[i] = operands[i].data;
    advance(0, inner);
#pragma unroll 1
    for (int axis = 1; axis < call.row_rank; ++axis) {
      const Unit extent = call.row_extents[axis],
                 outer = axis + 1 < call.row_rank ? rest / extent : 0;
      advance(axis, rest - outer * extent);
      rest = outer;
    }
    records = (float2*)call.records + group * call.group_records;
  }

  DEVICE void advance(int axis, Unit steps) {
    EACH(i, kOperands) {
      if (Tiling::kByRow >> i & 1) at[i] += steps * row_stride(i, axis);
    }
  }

  // Whether the run of a batch would be plain, if there were no positions.
  DEVICE bool is_inside(Column start) const {
    constexpr int kMargin = kRealigns ? kWidth : 0;
    return start + run_start >= kMargin && start + run_start + kRunColumns + kMargin <= cols();
  }
  DEVICE Slot as_plain(Slot slot, bool plain) const {
    return plain ? Slot{slot.start, kColumns, true} : slot;
  }

  // A row that has positions is shorter than 2^31, so this is right for any chunk within it.
  DEVICE int distance(Slot slot, int position) const { return position - (unsigned)column(slot); }
  DEVICE bool is_before(Slot slot, int e, int position) const {
    return slot.plain || (kStrided ? 0 : e) < distance(slot, position);
  }
  DEVICE bool is_at(Slot slot, int e, int position) const {
    return !slot.plain && (kStrided ? 0 : e) == distance(slot, position);
  }

  // Not for kGeneral. The empty asm keeps the terms apart, so that `start` folds into the access.
  template <class T>
  DEVICE char* address(int i, char* row, Slot slot) const {
    const i64 stride = kStrided ? column_stride(i, 0) : T::kBytes;
    char* own = row + own_start * stride;
    if constexpr (!kStrided) asm("" : "+l"(own));
    return own + slot.start * stride;
  }

  // Whether one access can move the chunk.
  template <class T>
  DEVICE bool is_whole(int i, const char* dense, Slot slot) const {
    if (kAccess == kGeneral && (call.column_rank != 1 || column_stride(i, 0) != T::kBytes)) {
      return false;
    }
    return !kStrided && slot.columns >= kWidth && (u64)dense % Chunk<T, kWidth>::kPartBytes == 0;
  }

  // For kGeneral: calls each(within, address) for every element in turn.
  template <class Each>
  DEVICE void walk(int i, char* row, Slot slot, Each each) const {
#pragma unroll 1
    for (int e = 0; e < kWidth; ++e) {
      const auto stride = [&](int axis) { return column_stride(i, axis); };
      each(e < slot.columns,
           row + offset_in(call.column_rank, call.column_extents, stride, column(slot) + e));
    }
  }

  // One chunk, without the help of other lanes.
  template <class T, bool kConstant>
  DEVICE Chunk<T, kWidth> read(int i, char* row, Slot slot, int row_count) const {
    Chunk<T, kWidth> chunk;
    const char* const from = address<T>(i, row, slot);
    if (kAccess == kAligned || is_whole<T>(i, from, slot)) {
      chunk.template load_whole<kConstant>(row_count > 0 && slot.has(0), from);
    } else if constexpr (kAccess != kGeneral) {
      chunk.template load_between<kConstant>(0, count(slot, row_count), from);
    } else if (row_count > 0 && slot.has(0)) {
      walk(i, row, slot, [&](bool within, char* place) {
        Chunk<T, 1> one;
        one.template load_element<kConstant>(0, within, place);
        chunk.shift_in(one);
      });
    }
    return chunk;
  }

  template <class T>
  DEVICE void write(int i, char* row, Slot slot, int row_count, Chunk<T, kWidth> chunk) const {
    char* const to = address<T>(i, row, slot);
    if (kAccess == kAligned || is_whole<T>(i, to, slot)) {
      chunk.store_whole(row_count > 0 && slot.has(0), to);
    } else if constexpr (kAccess != kGeneral) {
      chunk.store_between(0, count(slot, row_count), to);
    } else if (row_count > 0 && slot.has(0)) {
      walk(i, row, slot, [&](bool within, char* place) {
        chunk.store_element(0, within, place);
        chunk.shift_in({});
      });
    }
  }

  // Of a chunk's elements, so many exist, or all if there are fewer.
  DEVICE int count(Slot slot, int row_count) const {
    if constexpr (kStrided) return slot.has(0) ? row_count : 0;
    return row_count > 0 ? slot.columns : 0;
  }

  // What the generated code calls, by the axes of operand `i`. See also Input and Output.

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
    chunk.template load_element<true>(0, has_row(e), at[i] + e * row_stride(i, 0));
    return chunk[0];
  }

  DEVICE int load_position(int i, int e) const { return __float_as_int(load_row<f32>(i, e)); }

  template <class T>
  DEVICE void store_row(int i, int e, float value) const {
    const float values[] = {value};
    Chunk<T, 1>::rounded(values).store_element(0, lane == 0 && block == 0 && has_row(e),
                                               at[i] + e * row_stride(i, 0));
  }

  // After bad data: NaN, or an integer 0, for all that this thread would have stored, unless that
  // replaces an input.
  template <class T, bool kByColumn>
  DEVICE void fill_with_nan(int i) {
    if ((call.in_place >> i & 1) != 0 || block != 0) return;
    float values[kWidth];
    EACH(e, kWidth) values[e] = not_a_number();
#pragma unroll 1
    for (i64 group = part; group < call.groups; group += call.parts) {
      move_to(group);
      if constexpr (kByColumn) {
#pragma unroll 1
        for (Column batch = 0; batch < cols(); batch += kBatchColumns) {
#pragma unroll 1
          for (int k = 0; k < kSlots; ++k)
            write<T>(i, at[i], slot(Batch{batch}, k), rows, Chunk<T, kWidth>::rounded(values));
        }
      } else {
        EACH(e, kRows) store_row<T>(i, e, not_a_number());
      }
    }
  }

  // Over all threads that meet in a reduction, so that they take the same branch.
  DEVICE bool any(bool flag) const {
    if constexpr (kUnits == 1 && kRows == 1) return flag;
    return kSide * kLanes <= 32 ? __any_sync(~0U, flag) : __syncthreads_or(flag);
  }
};
