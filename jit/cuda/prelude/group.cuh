// A GroupStage, in the steps of one Grid. A table finds the first position of each key, a scan of
// those numbers the groups, and a stable sort by number lists each group's members in order. Only
// integer atomics are used, for results that do not depend on their order.
//
// With bags, two arrays are used again once the groups are numbered. `leaders` then has the bag of
// each position, and `table` how many keys a bag keeps, at its first position.

struct KeyedCall : KeyedArguments {
  DEVICE char* at_position(int i, int position) const {
    char* place = operands[i].data;
    int axis = 0;
#pragma unroll 1
    for (; axis + 1 < rank; position /= (int)extents[axis++]) {
      place += position % (int)extents[axis] * operands[i].row_strides[axis];
    }
    return place + position * operands[i].row_strides[axis];
  }

  template <class Integer>
  DEVICE Integer& at_row(int i, i64 row) const {
    return *reinterpret_cast<Integer*>(operands[i].data + row * operands[i].row_strides[0]);
  }

  template <class T>
  DEVICE float scalar(int i, i64 row = 0) const {
    Chunk<T, 1> chunk;
    chunk.template load_element<false>(0, true, &at_row<char>(i, row));
    return chunk[0];
  }

  DEVICE void report(int i, int position, i64 limit, i64 value) const {
    report_fault(fault, operands[i].name, position, limit, value);
  }

  template <class T>
  DEVICE void fill(int i, int part, i64 rows, i64 cols, float value) const {
    const unsigned word = T::round(value, value), words[] = {word, word, word, word};
    const KeyedOperand& operand = operands[i];
    if (operand.column_stride == T::kBytes &&
        ((i64)operand.data | operand.row_strides[0] | cols * T::kBytes) % 16 == 0) {
      fill_pieces<16>(i, part, rows, cols * T::kBytes / 16, 16, words);
    } else {
      fill_pieces<T::kBytes>(i, part, rows, cols, operand.column_stride, words);
    }
  }

  // A row is `cols` pieces of kBytes, which lie `stride` apart.
  template <int kBytes>
  DEVICE void fill_pieces(int i, int part, i64 rows, i64 cols, i64 stride,
                          const unsigned* words) const {
    const i64 step = (i64)gridDim.x * kGridThreads, first = (i64)part * kGridThreads + threadIdx.x;
    if (cols == 0) return;
    const i64 more_rows = step / cols, more_columns = step % cols;
    for (i64 row = first / cols, column = first % cols; row < rows;) {
      store_if<kBytes>(true, &at_row<char>(i, row) + column * stride, words);
      column += more_columns;
      row += more_rows + (column >= cols);
      if (column >= cols) column -= cols;
    }
  }
};

template <class Program>
struct GroupStage {
  using Key = typename Program::Key;
  static constexpr unsigned kNone = ~0U;
  const KeyedCall& call;
  KeyedState& state = *call.state;
  Grid grid = {&state.progress, call.histograms};
  u64 *pairs = call.pairs, *spare = call.spare_pairs;
  int count = 0;

  DEVICE i64 key_at(int position) const {
    return *reinterpret_cast<const Key*>(call.at_position(Program::kKeys, position));
  }

  DEVICE i64 offset_at(int bag) const {
    return call.at_row<typename Program::Offset>(Program::kOffsets, bag);
  }

  // After a fault no key is kept, so the SegmentStage has nothing to do. A call reports only one.
  DEVICE void run() {
    if (grid.is_alone()) clear_workspace();
    grid.draw_ticket(0);
    grid.step([&] {
      if (grid.is_first_thread()) state.bad_scalar = !Program::evaluate_uniforms(call);
      if constexpr (Program::kOffsets >= 0) check_offsets();
      insert_keys();
    });
    grid.wait();
    const bool failed = state.bad_key != 0 || state.bad_offset != 0 || state.bad_scalar != 0;
    grid.step([&] {
      if (grid.is_first_thread() && failed && state.bad_scalar == 0) report_data();
      Program::fill_outputs(call, grid.part, failed);
      find_leaders(failed);
    });
    grid.wait();
    const int of_part = threadIdx.x < gridDim.x ? state.firsts_in_part[threadIdx.x] : 0;
    count = scan_block(of_part).total;
    grid.step([&] { number_groups(scan_block(threadIdx.x < grid.part ? of_part : 0).total); });
    if constexpr (Program::kSorted) sort_groups();
    grid.step([&] { write_outputs(); });
    if constexpr (Program::kHasRows) list_members();
  }

  // For several blocks the host does this.
  DEVICE void clear_workspace() const {
    const unsigned* const end = call.table + call.indexed + call.hashed;
    for (unsigned* word = (unsigned*)call.state + threadIdx.x; word < end; word += kGridThreads)
      *word = 0;
  }

  DEVICE void check_offsets() {
    grid.each(call.bags + 1, [&](int bag, bool within) {
      if (!within) return;
      const i64 least = bag == call.bags ? call.positions : bag == 0 ? 0 : offset_at(bag - 1);
      const i64 offset = offset_at(bag);
      if (offset < least || offset > (bag == 0 ? 0 : call.positions))
        atomicMax(&state.bad_offset, ~bag);
    });
  }

  DEVICE void report_data() const {
    if constexpr (Program::kOffsets >= 0) {
      const int bag = ~state.bad_offset;
      if (bag >= 0) return call.report(Program::kOffsets, bag, call.positions, offset_at(bag));
    }
    call.report(Program::kKeys, ~state.bad_key, Program::limit(call), key_at(~state.bad_key));
  }

  // Reading first spares a frequent key nearly all its atomics.
  DEVICE unsigned insert(i64 key, int position) const {
    const unsigned mark = ~position;
    const bool indexed = (u64)key < call.indexed;
    u64 mixed = key * call.seed;  // The host's KeyHash.
    EACH(round, 3) mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15ULL;
    unsigned slot = indexed ? key : call.indexed + __umulhi(mixed >> 32, call.hashed);
    for (;;) {
      unsigned seen = load_relaxed(call.table + slot);
      if (!indexed && seen == 0 && (seen = atomicCAS(call.table + slot, 0, mark)) == 0) return slot;
      if (indexed || key_at(~seen) == key) {
        if (seen < mark) atomicMax(call.table + slot, mark);
        return slot;
      }
      if (++slot == call.indexed + call.hashed) slot = call.indexed;
    }
  }

  DEVICE void insert_keys() {
    u64 differing = 0;
    grid.each(call.positions, [&](int position, bool within) {
      const i64 key = within ? key_at(position) : 0;
      if (within && !Program::holds(call, key)) atomicMax(&state.bad_key, ~position);
      const bool kept = within && Program::keep(call, key);
      const int first = first_lane(peers_of(+(Key)key, kept));
      unsigned slot = kNone;
      if (kept && first == own_lane()) slot = insert(key, position);
      slot = __shfl_sync(~0U, slot, kept ? first : own_lane());
      if (within) call.leaders[position] = slot;
      if (Program::kSorted && kept) differing |= key ^ key_at(0);
    });
    if constexpr (Program::kSorted) {
      EACH(level, 5) differing |= __shfl_xor_sync(~0U, differing, 1 << level);
      if (own_lane() == 0 && differing != 0) atomicOr(&state.differing, differing);
    }
  }

  DEVICE void find_leaders(bool failed) {
    int firsts = 0;
    grid.each(call.positions, [&](int position, bool within) {
      if (!within) return;
      const unsigned slot = failed ? kNone : call.leaders[position];
      const unsigned leader = call.leaders[position] = slot == kNone ? kNone : ~call.table[slot];
      firsts += leader == position;
    });
    firsts = scan_block(firsts).total;
    if (threadIdx.x == 0) state.firsts_in_part[grid.part] = firsts;
  }

  DEVICE void number_groups(int next) {
    grid.each(call.positions, [&](int position, bool within) {
      const bool leads = within && call.leaders[position] == position;
      const Scan scan = scan_block(leads);
      const int number = next + scan.before;
      next += scan.total;
      if (Program::kShares && within) call.table[position] = 0;
      if (!leads) return;
      call.numbers[position] = number;
      call.firsts[number] = position;
      if constexpr (Program::kMembers >= 0) call.at_row<i64>(Program::kMembers, number) = 0;
    });
  }

  // By each half of the key in turn, with any sign bit flipped. A narrow key has a whole half.
  DEVICE void sort_groups() {
    constexpr u64 kSign = (Key)-1 > 0 ? 0 : 1ULL << (sizeof(Key) == 8 ? 63 : 31);
#pragma unroll 1
    for (int shift = 0; shift < 8 * sizeof(Key); shift += 32) {
      grid.step([&] {
        grid.each(count, [&](int i, bool within) {
          if (!within) return;
          const int first = shift == 0 ? call.firsts[i] : item_of(pairs[i]);
          pairs[i] = pair_of((key_at(first) ^ kSign) >> shift, first);
        });
      });
      grid.sort(pairs, spare, count, state.differing >> shift);
    }
    grid.step([&] {
      grid.each(count, [&](int i, bool within) {
        if (within) call.numbers[call.firsts[i] = item_of(pairs[i])] = i;
      });
    });
  }

  DEVICE void write_outputs() {
    if (grid.is_first_thread()) {
      state.count = count;
      if constexpr (Program::kDistinct >= 0) call.at_row<i64>(Program::kDistinct, 0) = count;
    }
    grid.each(call.positions, [&](int i, bool within) {
      const unsigned leader = within ? call.leaders[i] : kNone;
      const int number = leader == kNone ? -1 : call.numbers[leader];
      if constexpr (Program::kMembers >= 0) {
        const unsigned peers = peers_of(number, number >= 0);
        if (first_lane(peers) == own_lane()) {
          atomicAdd(&call.at_row<u64>(Program::kMembers, number), (u64)__popc(peers));
        }
        if (within && i >= count)
          call.at_row<i64>(Program::kMembers, i) = call.integers[Program::kMembersPadding];
      }
      int row = i;
      if constexpr (Program::kInBags) row = note_bag(i, number >= 0);
      if (!within) return;
      if constexpr (Program::kInverse >= 0) {
        *reinterpret_cast<i64*>(call.at_position(Program::kInverse, i)) = number;
      }
      const int first = i < count ? call.firsts[i] : 0;
      if constexpr (Program::kFirst >= 0) {
        call.at_row<i64>(Program::kFirst, i) =
            i < count ? first : call.integers[Program::kFirstPadding];
      }
      if constexpr (Program::kKey >= 0) {
        call.at_row<typename Program::ReturnedKey>(Program::kKey, i) =
            i < count ? key_at(first) : call.integers[Program::kKeyPadding];
      }
      if (Program::kIndexed && i < count) call.keys[i] = key_at(first);
      if (Program::kHasRows) pairs[i] = pair_of(number < 0 ? count : number, row);
    });
  }

  // The last bag that starts at the position or before it.
  DEVICE int find_bag(int position) const {
    int bag = 0;
#pragma unroll 1
    for (int candidates = call.bags; candidates > 1; candidates -= candidates / 2) {
      if (offset_at(bag + candidates / 2) <= position) bag += candidates / 2;
    }
    return bag;
  }

  // Gives what goes through the sort: the bag, or the position if its weight is still to be read.
  DEVICE int note_bag(int position, bool kept) const {
    const int bag = kept ? find_bag(position) : 0;
    if constexpr (Program::kShares) {
      const unsigned peers = peers_of(bag, kept);
      if (first_lane(peers) == own_lane()) atomicAdd(call.table + offset_at(bag), __popc(peers));
    }
    if constexpr (Program::kWeights < 0) return bag;
    if (kept) call.leaders[position] = bag;
    return position;
  }

  DEVICE u64 scaled_member(int item) const {
    if constexpr (Program::kShares) {
      return pair_of(__float_as_uint(1.0f / (int)call.table[offset_at(item)]), item);
    } else {
      const float weight = call.scalar<typename Program::Weight>(Program::kWeights, item);
      return pair_of(__float_as_uint(weight), call.leaders[item]);
    }
  }

  // The positions that are not kept come last, as a group `count`.
  DEVICE void list_members() {
    if (count == 0) return;
    grid.sort(pairs, spare, call.positions, ~0U >> __clz(count));
    grid.step([&] { find_begins(); });
  }

  DEVICE void find_begins() {
    if (grid.is_first_thread()) state.members = pairs, state.scaled = spare;
    grid.each(call.positions, [&](int i, bool within) {
      if (!within) return;
      const int group = key_of(pairs[i]);
      if (i == 0 || key_of(pairs[i - 1]) != group) call.begins[group] = i;
      if (i + 1 == call.positions && group < count) call.begins[count] = i + 1;
      if constexpr (Program::kScaled) {
        if (group < count) spare[i] = scaled_member(item_of(pairs[i]));
      }
    });
  }
};
